"""Credentials that are known only by the name they are given: `DB_PASSWORD=...`, `--token ...`.

The same names fill ordinary code (`token = lexer.next()`, `password: str`), so each rule also
judges whether the value is a literal. A password can be any word; other secrets are generated.
"""

import re
from string import ascii_letters, digits
from typing import NamedTuple

from backstory.redaction.rules import RedactionRule, is_placeholder, looks_random

# Whether the name of a variable, key or flag says that it holds a credential.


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


_KEYWORD = re.compile(
    rb"(?i)str|string|bytes|int|bool|boolean|any|text|unknown|none|null|nil|undefined|true|false"
    rb"|yes|no|on|off|await|new|required|optional|varchar|inherit|write|read|value|hashed|empty"
    rb"|ok|failed|passed|skipped|pass|password|passwd|pwd|secret|token|key|credentials?|auth"
)
# A variable or a setting that holds a secret: `db_password`, `newToken`, `x-api-key`.
_NAMES_A_SECRET = re.compile(
    rb"[A-Za-z_.-]*(?:[_.-](?:pass|password|passwd|pwd|secret|token|key|credential|auth)"
    rb"|Password|Passwd|Secret|Token|Key|Credential|Auth)s?|passphrase|tokens|keys|apikey"
)
_PATH = re.compile(
    rb"(?:~|\$\w+|\.{0,2})/[\w./-]*|\w+://[^@]*|[\w./-]+\.(?:json|pem|key|txt|ya?ml)"
)
_CONSTANT = re.compile(rb"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")
_EXPRESSION = re.compile(
    rb"[&*!@$]?[A-Za-z_]\w*(?:(?:\.|::|->|\?\.)[A-Za-z_]\w*)+!?|[&*][A-Za-z_]+|[a-z\d]+(?:_[a-z]+)+"
)
_CALL_OR_LITERAL = re.compile(
    rb"[&*!$]?(?:[A-Za-z_](?:[\w.:!?]|->)*)?[(\[{<][\w.,:=&*+|?$()\[\]{}<>-]*"
)
_READS_A_SETTING = re.compile(rb"[a-z_][\w.]*(?:[(\[].*|\.[A-Z_]+)")

_QUOTED = r"""(?P<quote>\\?["'`])"""
_INSIDE_QUOTES = r"(?>(?:(?!(?P=quote))(?:\\.|.)){1,4000})"
_VALUE = (
    rf"(?:[bru]?{_QUOTED})?(?P<secret>(?(quote){_INSIDE_QUOTES}"
    r"""|(?>(?:(?!\\[nr"]|&\w+=|[,;)}](?:[\s"'`,;)}]|$|[\w ]+=))[^\s"'`]){1,4000})))"""
)


def _is_mixed(value: bytes) -> bool:
    """Letters beside digits or signs, which the name of a variable seldom has."""
    value = value.removesuffix(b"**")  # The end of bold text.
    return re.search(rb"[A-Za-z]", value) is not None and (
        re.search(rb"\d\D*\d|\d$|\d[a-z]|[!@#$%^&*+/=~]|[\x80-\xff]", value) is not None
    )


def _is_generated(value: bytes) -> bool:
    return len(value) >= 16 and looks_random(value)


def _candidate(match: re.Match[bytes]) -> SecretName | None:
    """The secret's name, unless the name or the value rules it out whatever the syntax."""
    value = match["secret"]
    if len(value) < 3 or not (name := classify_secret_name(match)) or is_placeholder(value):
        return None
    if _is_generated(value):
        return name
    if name.is_ambiguous and not (name.is_password and len(value) >= 8 and _is_mixed(value)):
        return None
    harmless = (_KEYWORD, _NAMES_A_SECRET, _PATH, _CONSTANT)
    return None if any(pattern.fullmatch(value) for pattern in harmless) else name


def _is_variable_secret(match: re.Match[bytes]) -> bool:
    """In a shell or a `.env` file, all up to the next space is a literal."""
    value = match["secret"]
    if not (name := _candidate(match)) or not name.text.isupper():
        return False
    if _READS_A_SETTING.fullmatch(value) and not re.search(rb"[!@#$%^]|\d[(\[]", value):
        return False
    return name.is_password or len(value) >= (12 if value.isdigit() else 6)


def _is_assigned_secret(match: re.Match[bytes]) -> bool:
    value, sign = match["secret"], match["sign"]
    if not (name := _candidate(match)):
        return False
    if match["quote"]:
        return _is_secret_string(name, value)
    is_in_arn = sign == b":" and match.string.endswith(b":", 0, match.start())
    if is_in_arn or _CALL_OR_LITERAL.fullmatch(value):
        return False
    if _is_generated(value) or _EXPRESSION.fullmatch(value):
        return _is_generated(value)
    if not name.is_password:
        return len(value) >= 8 and (_is_mixed(value) or (name.text.isupper() and b":" in sign))
    if _is_mixed(value):
        return True
    # A plain word: a password in settings, but a variable in code.
    is_code = b"." in name.text and b" =" in sign and name.text.startswith((b"self", b"this"))
    after = match.string[match.end() : match.end() + 1]
    ends_line = after in (b"", b"\n", b"\r", b"&", b"\\", b'"', b"'")
    if re.fullmatch(rb"[A-Z][A-Za-z]{5,}", value):
        return sign == b"=" or (ends_line and (name.text.isupper() or value.istitle()))
    is_word = re.fullmatch(rb"[a-z]{4,}(?:-[a-z]+)*|\d{4,}", value) is not None
    return is_word and not is_code and (ends_line or sign == b"=")


def _is_secret_string(name: SecretName, value: bytes) -> bool:
    if value[:1] in b" ,)+" or value.endswith((b" ", b":")):
        return False  # The gap between two strings, as in `"Password: " + typed + "\n"`.
    if name.is_password:
        return not (b" " in value and b"password" in value.lower())  # Words on a form.
    if b" " in value or len(value) < 6 or re.fullmatch(rb"#[0-9A-Fa-f]{6}", value):
        return False
    plainly_named = name.text.isupper() or name.text.lower().endswith((b"secret", b"key"))
    return plainly_named or _is_mixed(value) or looks_random(value)


def _is_argument_secret(match: re.Match[bytes]) -> bool:
    """After a name in a call comes its value or default, but in a list only another name."""
    name, value = _candidate(match), match["secret"]
    if not name or b" " in value:
        return False
    is_default = name.text.isupper() and b"_" in name.text and len(value) >= 6
    return _is_generated(value) or (name.is_password and _is_mixed(value)) or is_default


def _is_flag_secret(match: re.Match[bytes]) -> bool:
    name, value = _candidate(match), match["secret"]
    if not (name and name.text.startswith(b"-")) or value.startswith((b"-", b"<", b"[", b"(")):
        return False
    if match["quote"] or _is_mixed(value) or looks_random(value):
        return len(value) >= 4 and not value.startswith(b" ")
    # `--password tunafish`, but not "the --password flag is".
    goes_on = re.match(rb" [a-z]+ [a-z]", match.string[match.end() : match.end() + 30])
    is_prose = goes_on or value in (b"flag", b"option", b"options", b"argument")
    return name.is_password and len(value) >= 4 and not is_prose


def _is_told_secret(match: re.Match[bytes]) -> bool:
    name, value = _candidate(match), match["secret"]
    if not name or name.is_ambiguous or _PATH.fullmatch(value) or _EXPRESSION.fullmatch(value):
        return False
    if name.is_password:
        return _is_mixed(value) and re.search(rb"\d", value) is not None
    is_hash = re.fullmatch(rb"[0-9a-f-]+", value) and not match["verb"]
    return _is_generated(value) and not is_hash


ASSIGNMENT_RULES = (
    RedactionRule(
        "assignment",
        SECRET_NAME_TRIGGERS,
        rf"""(?=[A-Z]){SECRET_NAME_END}=(?!=)(?P<secret>"""
        r"""(?>(?:(?!\\n|[,;)]+(?:[\s"'`]|$))[^\s"'`]){1,4000}))""",
        _is_variable_secret,
    ),
    RedactionRule(
        "assignment",
        SECRET_NAME_TRIGGERS,
        rf"""{SECRET_NAME_END}(?:\\?["'`]\]?|\*\*)?(?:: ?(?:str|string|&str|String)(?= =))?"""
        rf"(?P<sign>[ \t]*(?::=|=>|=(?![=~])|:(?![:/]))(?:\*\*(?= ))?[ \t]*){_VALUE}",
        _is_assigned_secret,
    ),
    # `getenv("DB_PASSWORD", "...")`, `env.JWT_SECRET || "..."`.
    RedactionRule(
        "argument",
        SECRET_NAME_TRIGGERS,
        rf"""{SECRET_NAME_END}(?:["'], ?|(?:["'][)\]])? (?:\|\||\?\?|or) ){_QUOTED}"""
        rf"(?P<secret>{_INSIDE_QUOTES})",
        _is_argument_secret,
    ),
    RedactionRule(
        "flag", SECRET_NAME_TRIGGERS, rf"{SECRET_NAME_END}(?:=| +){_VALUE}", _is_flag_secret
    ),
    # In a sentence, a `.netrc` or `aws configure set`.
    RedactionRule(
        "stated",
        SECRET_NAME_TRIGGERS,
        rf"{SECRET_NAME_END}(?P<verb>(?: for [\w.@ -]{{1,40}}?)? (?:is|was|to)(?: now)?:?)?"
        r"""[ \t]+["'`]?(?P<secret>[^\s"'`(){}<>\[\]=]{5,500}[^\s"'`(){}<>\[\].,;:]=*)"""
        r"""(?=[.,;:]?(?:[\s"'`)]|$))""",
        _is_told_secret,
    ),
    RedactionRule(
        "stated",
        "api key|access key|secret key",
        r"""(?i)\w+ key(?: is:?|:| =)? ["'`]?(?P<secret>[\w+/=-]{16,})""",
        lambda match: looks_random(match["secret"]),
    ),
    # An XML element, and a `name` beside its `value` as in Kubernetes or .NET.
    RedactionRule(
        "element",
        SECRET_NAME_TRIGGERS,
        rf"{SECRET_NAME_END}>(?P<secret>[^\s<]{{4,2000}})</",
        lambda match: _candidate(match) is not None,
    ),
    RedactionRule(
        "element",
        SECRET_NAME_TRIGGERS,
        rf"""{SECRET_NAME_END}(?:["'],?\s+|\r?\n\s+)["']?value["']?[:=] ?["']?"""
        r"""(?P<secret>[^\s"']{4,2000})""",
        lambda match: _candidate(match) is not None,
    ),
)
