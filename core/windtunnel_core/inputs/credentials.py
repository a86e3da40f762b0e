"""Recognise the files in which developers' tools keep credentials."""

import re
from collections.abc import Callable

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
    """`read` gives the file's content, and is called only where its name does not decide."""
    if _BY_PATH.search(path):
        return not _TEMPLATE.search(path)
    return bool(_BY_CONTENT.search(path) and _SECRET.search(read()))
