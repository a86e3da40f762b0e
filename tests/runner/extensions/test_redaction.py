import base64
import json
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from windtunnel_core.redaction import Redactor
from windtunnel_core.sandbox_commands import BoundedOutput

CORE = "s3cr3tc0r3"


@settings(derandomize=True, deadline=None)
@given(st.text(max_size=6), st.text(max_size=6), st.text("abc :", max_size=6))
def test_no_usual_encoding_keeps_a_secret(start, end, before):
    secret = f"{start}{CORE}{end}"
    redactor = Redactor({"KEY": secret})
    for text in (secret, json.dumps(secret), json.dumps(json.dumps(secret)), quote(secret)):
        assert CORE not in redactor.text(f"{before}{text} and more")
    assert "[redacted KEY]" in redactor.text(base64.b64encode(f"{before}{secret}.".encode()).decode())


def test_a_secret_that_a_limit_cut_in_two_leaves_no_stump():
    secret = "0123456789abcdefghijklmnopqrstuv"
    output = BoundedOutput(40)
    output.add(f"a {secret} {'x' * 50} {secret} b".encode())
    redacted = Redactor({"KEY": secret}).text(output.text())
    assert redacted.startswith("a [redacted KEY]\n[") and redacted.endswith("]\n[redacted KEY] b")


def test_other_bytes_are_left_alone():
    assert Redactor({"KEY": CORE}).data(b"\xff\0" + CORE.encode() + b"\xfe") == b"\xff\0[redacted KEY]\xfe"
