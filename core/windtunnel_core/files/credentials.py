"""Recognise the files in which developers' tools keep credentials."""

import re
from collections.abc import Callable
from pathlib import Path

from windtunnel_core.files import git

_SNIFFED_BYTES = 64 << 10
_TEMPLATE = re.compile(r"[._-](?:example|sample|template|dist)(?:\.\w+)?\Z")
_BY_PATH = re.compile(
    r"""(?:\A|/)(?:
      \.env\.[^/]+ | [^/]*\.env | \.envrc | \.dev\.vars
    | [._]netrc | \.pgpass | \.git-credentials | \.pypirc | \.s3cfg | \.boto | \.vault-token | master\.key
    | \.ssh | \.gnupg | id_(?:rsa|dsa|ecdsa|ed25519) | [^/]+\.(?:p12|pfx|jks|ppk)
    | [^/]+\.tfstate(?:\.[^/]+)? | kubeconfig | \.kube/config | \.docker/config\.json | \.aws/credentials
    | \.?credentials\.(?:json|toml|ya?ml) | \.?secrets\.(?:json|toml|ya?ml) | client_secret[^/]*\.json
    | application_default_credentials\.json | gh/hosts\.yml
    | \.claude/settings\.local\.json | \.claude\.json | \.codex/auth\.json | \.gemini/oauth_creds\.json
    )\Z""",
    re.VERBOSE,
)
# These names also serve for harmless settings and for public certificates.
_BY_CONTENT = re.compile(
    r"(?:\.(?:npmrc|yarnrc\.yml|pem|key|tfvars)|(?:service.?account[^/]*|key|-[0-9a-f]{12})\.json)\Z"
)
_SECRET = re.compile(
    rb"""PRIVATE\ KEY----- | (?:_auth|token|password|secret|_key)\w*["']?\s*[=:]\s*["']?(?!\$\{)[^\s"']""",
    re.VERBOSE | re.IGNORECASE,
)


def is_credential_file(path: str, read: Callable[[], bytes]) -> bool:
    """Whether a file holds credentials. `read` gives its content, where the name is not enough."""
    if _BY_PATH.search(path):
        return not _TEMPLATE.search(path)
    return bool(_BY_CONTENT.search(path) and _SECRET.search(read()))


def is_uncommitted_credential(location: Path) -> bool:
    """Whether a file that is named by itself, or by a link, holds someone's own credentials."""
    if not is_credential_file(location.as_posix(), lambda: read_start(location)):
        return False
    return location.name not in git.GitStatus(location.parent).tracked


def read_start(location: Path) -> bytes:
    """Return enough of a file for `is_credential_file`, or nothing if it is no regular file."""
    if not location.is_file():
        return b""
    with location.open("rb") as file:
        return file.read(_SNIFFED_BYTES)
