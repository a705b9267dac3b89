"""Whether the name of a variable, key or flag says that it holds a credential."""

import re
from string import ascii_letters, digits
from typing import NamedTuple

SECRET_NAME_TRIGGERS = "pass|pwd|secret|token|key|credential|auth|_pat"
# Matches from a trigger to the end of the name. What stands before it is read by `judge_name`.
SECRET_NAME_END = (
    r"(?i:(?P<word>password|passwd|passphrase|pass|pwd|secret|token|key(?:_base)?|credentials?"
    r"|auth|_pat)(?:_?\d)?(?P<suffix>s|(?:[_-][a-z0-9]{1,12}){1,2})?)"
)

_NAME_BYTES = f"{ascii_letters}{digits}_.-".encode()
# `key` alone is any dictionary's key; these words before it make it a credential.
_SECRET_KEY = re.compile(
    rb"(?i)(?:api|access|secret|private|account|auth|signing|encryption|master|license|client|app"
    rb"|service|subscription|admin|shared|session|hmac|jwt|ssh|deploy)[_.-]?$"
)
_OTHER_KEY = re.compile(
    rb"(?i)(?:public|pub|cache|primary|foreign|sort|partition|idempotency|lock|object|gpg)_$"
)
_ABOUT_A_SECRET = re.compile(
    rb"(?i)[_-](?:ids?|uuid|hash|sha\d*|digest|fingerprint|name|file|path|dir|ur[li]|arn|type|env|var"
    rb"|field|header|prefix|pattern|regex|re|chars|length|version|commit|endpoint|method)\b"
)


class SecretName(NamedTuple):
    text: bytes
    is_password: bool
    is_ambiguous: bool
    """Such a name is often something else's, so the value has to look the part as well."""


def classify_secret_name(match: re.Match[bytes]) -> SecretName | None:
    start, word, suffix = match.start("word"), match["word"], match["suffix"] or b""
    preceding = match.string[max(0, start - 60) : start]
    before = preceding[len(preceding.rstrip(_NAME_BYTES)) :]
    text, lower = before + word + suffix, word.lower()
    if _ABOUT_A_SECRET.search(suffix):
        return None
    is_password, is_doubtful = lower.startswith((b"pass", b"pwd")), bool(suffix)
    if lower in (b"pass", b"pwd", b"auth"):
        is_joined = before[-1:] in (b"_", b".", b"-") or (before[-1:].islower() and word.istitle())
        is_set = match.string.startswith(b"=", match.end("word"))
        if text.endswith((b"BYPASS", b"OLDPWD")) or (suffix and lower == b"auth"):
            return None
        if text.isupper() and not (is_joined or is_set):  # A test's `PASS:`.
            return None
        if not (text.isupper() or is_joined or not before or before.endswith((b"store", b"key"))):
            return None
        is_password &= text.isupper() or before.startswith(b"-")
    elif lower == b"key" and not _SECRET_KEY.search(before):
        is_in_environment = text.isupper() and before.endswith(b"_")
        is_in_url = not before and preceding.endswith((b"?", b"&"))
        if not (is_in_environment or is_in_url) or _OTHER_KEY.search(before):
            return None
        is_doubtful = True
    return SecretName(text, is_password, is_doubtful or lower == b"_pat")
