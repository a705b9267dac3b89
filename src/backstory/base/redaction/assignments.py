"""Credentials that are known only by the name they are given: `DB_PASSWORD=...`, `--token ...`.

The same names fill ordinary code (`token = lexer.next()`, `password: str`), so each rule also
judges whether the value is a literal. A password can be any word; other secrets are generated.
"""

import re

from backstory.base.redaction.rules import Rule, is_value, looks_random, stands_in

_PASSWORD_WORDS = "password|passwd|passphrase|pass|pwd"
_TRIGGERS = "pass|pwd|secret|token|key|credential|auth"
_NAME_END = (
    rf"(?i:(?P<word>{_PASSWORD_WORDS}|secret|token|key(?:_base)?|credentials?|auth)(?:_?\d)?)"
)

# `key` alone is any dictionary's key; these words before it make it a credential.
_SECRET_KEY = re.compile(
    rb"(?i)(?:api|access|secret|private|account|auth|signing|encryption|master|license|client|app"
    rb"|service|subscription|admin|shared|session|hmac|jwt|ssh|deploy)[_.-]?$"
)
_OTHER_KEY = re.compile(
    rb"(?i)(?:public|pub|cache|primary|foreign|sort|partition|idempotency|lock|object|gpg)_$"
)
_NAME_START = re.compile(rb"[\w.-]*\Z")
_CODE_WORD = re.compile(
    rb"(?i)str|string|bytes|int|bool|boolean|any|text|unknown|none|null|nil|undefined|true|false"
    rb"|yes|no|on|off|await|new|required|optional|varchar|inherit|write|read|value|hashed|empty"
    rb"|[a-z_.-]*(?:pass(?:word|wd)?|pwd|secret|token|key|credentials?|auth)s?"
)
_PATH = re.compile(
    rb"(?:~|\$\w+|\.{0,2})/[\w./-]*|\w+://[^@]*|[\w./-]+\.(?:json|pem|key|txt|ya?ml)"
)
_CONSTANT = re.compile(rb"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")
_EXPRESSION = re.compile(rb"[&*!@]?[A-Za-z_]\w*(?:(?:\.|::|->|\?\.)[A-Za-z_]\w*)+!?|[&*][A-Za-z_]+")

_CALL_OR_LITERAL = re.compile(rb"[&*!]?(?:[A-Za-z_][\w.:!?]*)?[(\[{<][\w.,:=&*+|?()\[\]{}<>-]*")

_VALUE = (
    r"""(?:[bru]?(?P<quote>\\?["'`]))?(?P<secret>(?(quote)(?:(?!(?P=quote))(?:\\.|.)){1,4000}+"""
    r"""|(?:(?!\\[nr"]|&\w+=|[,;)}](?:[\s"'`,;)}]|$|\w+=))[^\s"'`]){1,4000}+))"""
)


def _sort_of(match: re.Match[bytes]) -> tuple[str | None, bytes]:
    """Whether the name is of a "password" or a "token", or of neither; and the whole name."""
    start, word = match.start("word"), match["word"]
    found = _NAME_START.search(match.string[max(0, start - 60) : start])
    before = found[0] if found else b""
    name, lower = before + word, word.lower()
    if lower in (b"pass", b"pwd", b"auth"):
        # Not `bypass`, `OLDPWD`, a test's `PASS:` or a compiler's `pass`.
        joined = before[-1:] in (b"_", b".", b"-") or (before[-1:].islower() and word.istitle())
        if not joined:
            return (None if before or word.isupper() else "token"), name
        return ("password" if lower != b"auth" and name.isupper() else "token"), name
    if lower == b"key" and not _SECRET_KEY.search(before):
        in_environment = name.isupper() and before.endswith(b"_") and not _OTHER_KEY.search(before)
        return ("token" if in_environment and looks_random(match["secret"]) else None), name
    return ("password" if lower.startswith(b"pass") else "token"), name


def _is_mixed(value: bytes) -> bool:
    """Letters beside digits or signs, which the name of a variable seldom has."""
    return re.search(rb"[A-Za-z]", value) is not None and (
        re.search(rb"\d.*\d|\d$|\d[a-z]|[!@#$%^&*+/=~]|[\x80-\xff]", value) is not None
    )


def _is_assigned_secret(match: re.Match[bytes]) -> bool:
    sort, name = _sort_of(match)
    value = match["secret"]
    if sort is None or len(value) < 3 or stands_in(value) or _CODE_WORD.fullmatch(value):
        return False
    is_in_arn = match.string.endswith(b":", 0, match.start()) and match["sign"] == b":"
    if is_in_arn or re.fullmatch(rb"#[0-9A-Fa-f]{6}", value):
        return False
    generated = len(value) >= 16 and looks_random(value)
    if not generated and (_PATH.fullmatch(value) or _CONSTANT.fullmatch(value)):
        return False
    if match["quote"]:
        return _is_secret_string(sort, name, value)
    if _CALL_OR_LITERAL.fullmatch(value):
        return False
    if _EXPRESSION.fullmatch(value) and not generated:
        return False
    if name.isupper() and match["sign"] == b"=":  # As in a shell or a `.env` file.
        return sort == "password" or (len(value) >= 6 and not value.isdigit()) or len(value) >= 12
    if sort == "token":
        return generated or (len(value) >= 8 and _is_mixed(value) and not _PATH.fullmatch(value))
    after = match.string[match.end() : match.end() + 2]
    ends_line = after[:1] in (b"", b"\n", b"\r", b"&", b"\\", b'"', b"'")
    is_word = re.fullmatch(rb"[A-Za-z]?[a-z]{3,}(?:-[a-z]+)*|\d{4,}", value) is not None
    return generated or _is_mixed(value) or (is_word and (ends_line or match["sign"] == b"="))


def _is_secret_string(sort: str, name: bytes, value: bytes) -> bool:
    if value[:1] in b" ,)+" or value.endswith((b" ", b":")):
        return False  # The gap between two strings, as in `"Password: " + typed + "\n"`.
    if sort == "password":
        return True
    if b" " in value or len(value) < 6:
        return False
    plainly_named = name.isupper() or name.lower().endswith((b"secret", b"key"))
    return plainly_named or _is_mixed(value) or looks_random(value)


def _is_flag_secret(match: re.Match[bytes]) -> bool:
    sort, name = _sort_of(match)
    value = match["secret"]
    if sort is None or not name.startswith(b"-") or value.startswith((b"-", b"<", b"[", b"(")):
        return False
    if stands_in(value) or _CODE_WORD.fullmatch(value) or _PATH.fullmatch(value):
        return False
    if match["quote"] or _is_mixed(value) or looks_random(value):
        return len(value) >= 4 and not value.startswith(b" ")
    # `--password swordfish`, but not "the --password flag is".
    goes_on = re.match(rb" [a-z]+ [a-z]", match.string[match.end() : match.end() + 30])
    is_prose = goes_on or value in (b"flag", b"option", b"argument")
    return sort == "password" and len(value) >= 4 and not is_prose


def _is_told_secret(match: re.Match[bytes]) -> bool:
    sort, _ = _sort_of(match)
    value = match["secret"]
    if sort is None or stands_in(value) or _PATH.fullmatch(value) or _EXPRESSION.fullmatch(value):
        return False
    if sort == "password":
        return len(value) >= 6 and _is_mixed(value) and re.search(rb"\d", value) is not None
    is_hash = re.fullmatch(rb"[0-9a-f-]+", value) and not match["verb"]
    return len(value) >= 16 and looks_random(value) and not is_hash


def _is_named_value(match: re.Match[bytes]) -> bool:
    return _sort_of(match)[0] is not None and is_value(match)


ASSIGNMENT_RULES = (
    Rule(
        "assignment",
        _TRIGGERS,
        rf"""{_NAME_END}(?:\\?["'`]\]?|\*\*)?(?:: ?(?:str|string|&str|String)(?= =))?"""
        rf"(?P<sign>[ \t]*(?::=|=>|=(?![=~])|:(?![:/]))(?:\*\*(?= ))?[ \t]*){_VALUE}",
        _is_assigned_secret,
    ),
    Rule("flag", _TRIGGERS, rf"{_NAME_END}(?:=| +){_VALUE}", _is_flag_secret),
    # In a sentence, a `.netrc` or `aws configure set`.
    Rule(
        "stated",
        _TRIGGERS,
        rf"""{_NAME_END}(?P<verb>(?: for [\w.@ -]{{1,40}}?)? (?:is|was|to)(?: now)?:?)?"""
        r"""[ \t]+["'`]?"""
        r"""(?P<secret>[^\s"'`(){}<>\[\]=]{5,500}[^\s"'`(){}<>\[\].,;:]=*)"""
        r"""(?=[.,;:]?(?:[\s"'`)]|$))""",
        _is_told_secret,
    ),
    Rule(
        "stated",
        "api key|access key|secret key",
        r"""(?i)\w+ key(?: is:?|:| =)? ["'`]?(?P<secret>[\w+/=-]{16,})""",
        lambda match: looks_random(match["secret"]),
    ),
    # An XML element, and a `name` beside its `value` as in Kubernetes.
    Rule("element", _TRIGGERS, rf"{_NAME_END}>(?P<secret>[^\s<]{{4,2000}})</", _is_named_value),
    Rule(
        "element",
        _TRIGGERS,
        rf"""{_NAME_END}["']?,?\s+["']?value["']?[:=] ?["']?(?P<secret>[^\s"']{{4,2000}})""",
        lambda match: match["word"].isupper() and _is_named_value(match),
    ),
)
