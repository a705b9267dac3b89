"""Rules for credentials that are known only by their name: `DB_PASSWORD=...`, `--token ...`.

The same names fill ordinary code (`token = lexer.next()`, `password: str`), so each rule also
judges whether the value is a literal. A password can be any word; other secrets are generated.
"""

import re
from string import ascii_letters, digits
from typing import NamedTuple

from backstory.redaction.rules import RedactionRule, is_placeholder, looks_random

_NAME_TRIGGERS = "pass|pwd|secret|token|key|credential|auth|_pat"
# Matches from a trigger to the end of the name. `_classify_name` reads what stands before it.
_NAME_END = (
    r"(?i:(?P<word>password|passwd|passphrase|pass|pwd|secret|token|key(?:_base)?|credentials?"
    r"|auth|_pat)(?:_?\d)?(?P<suffix>s|(?:[_-][a-z0-9]{1,12}){1,2})?)"
)

_NAME_BYTES = f"{ascii_letters}{digits}_.-".encode()
# `key` alone is any dictionary's key; these words before it make it a credential.
_SECRET_KEY_PREFIX = re.compile(
    rb"(?i)(?:api|access|secret|private|account|auth|signing|encryption|master|license|client|app"
    rb"|service|subscription|admin|shared|session|hmac|jwt|ssh|deploy)[_.-]?$"
)
_HARMLESS_KEY_PREFIX = re.compile(
    rb"(?i)(?:public|pub|cache|primary|foreign|sort|partition|idempotency|lock|object|gpg)_$"
)
# With one of these endings, as in `token_file`, a name holds something about the secret.
_METADATA_SUFFIX = re.compile(
    rb"(?i)[_-](?:ids?|uuid|hash|sha\d*|digest|fingerprint|name|file|path|dir|ur[li]|arn|type|env|var"
    rb"|field|header|prefix|pattern|regex|re|chars|length|version|commit|endpoint|method)\b"
)

# Values that are code or configuration, and no secret.
_KEYWORD = re.compile(
    rb"(?i)str|string|bytes|int|bool|boolean|any|text|unknown|none|null|nil|undefined|true|false"
    rb"|yes|no|on|off|await|new|required|optional|varchar|inherit|write|read|value|hashed|empty"
    rb"|ok|failed|passed|skipped|pass|password|passwd|pwd|secret|token|key|credentials?|auth"
)
# A variable or a setting that holds a secret: `db_password`, `newToken`, `x-api-key`.
_SECRET_IDENTIFIER = re.compile(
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
_SETTING_LOOKUP = re.compile(rb"[a-z_][\w.]*(?:[(\[].*|\.[A-Z_]+)")

_QUOTED = r"""(?P<quote>\\?["'`])"""
_INSIDE_QUOTES = r"(?>(?:(?!(?P=quote))(?:\\.|.)){1,4000})"
_VALUE = (
    rf"(?:[bru]?{_QUOTED})?(?P<secret>(?(quote){_INSIDE_QUOTES}"
    r"""|(?>(?:(?!\\[nr"]|&\w+=|[,;)}](?:[\s"'`,;)}]|$|[\w ]+=))[^\s"'`]){1,4000})))"""
)


class _SecretName(NamedTuple):
    """The name of a variable, key or flag that suggests a credential."""

    text: bytes
    is_password: bool
    is_ambiguous: bool
    """Such a name often holds something else, so the value must look like a secret as well."""


def _classify_name(match: re.Match[bytes]) -> _SecretName | None:
    """Read the whole name around a matched trigger word, or return None if it names no secret."""
    start = match.start("word")
    word = match["word"]
    suffix = match["suffix"] or b""
    if _METADATA_SUFFIX.search(suffix):
        return None
    preceding = match.string[max(0, start - 60) : start]
    prefix = preceding[len(preceding.rstrip(_NAME_BYTES)) :]
    name = prefix + word + suffix
    lower_word = word.lower()
    is_password = lower_word.startswith((b"pass", b"pwd"))
    is_ambiguous = bool(suffix) or lower_word == b"_pat"
    if lower_word in (b"pass", b"pwd", b"auth"):  # These are also parts of ordinary words.
        is_joined = prefix[-1:] in (b"_", b".", b"-") or (prefix[-1:].islower() and word.istitle())
        is_assigned = match.string.startswith(b"=", match.end("word"))
        if name.endswith((b"BYPASS", b"OLDPWD")) or (suffix and lower_word == b"auth"):
            return None
        if name.isupper() and not (is_joined or is_assigned):  # A test's `PASS:`.
            return None
        if not (name.isupper() or is_joined or not prefix or prefix.endswith((b"store", b"key"))):
            return None
        is_password = is_password and (name.isupper() or prefix.startswith(b"-"))
    elif lower_word == b"key" and not _SECRET_KEY_PREFIX.search(prefix):
        is_in_environment = name.isupper() and prefix.endswith(b"_")
        is_in_url = not prefix and preceding.endswith((b"?", b"&"))
        if not (is_in_environment or is_in_url) or _HARMLESS_KEY_PREFIX.search(prefix):
            return None
        is_ambiguous = True
    return _SecretName(name, is_password, is_ambiguous)


def _classify_candidate(match: re.Match[bytes]) -> _SecretName | None:
    """Return the matched name, or None if it or its value rules out a secret in any syntax."""
    value = match["secret"]
    if len(value) < 3:
        return None
    name = _classify_name(match)
    if not name or is_placeholder(value):
        return None
    if _is_generated(value):
        return name
    if name.is_ambiguous and not (name.is_password and len(value) >= 8 and _is_mixed(value)):
        return None
    harmless = (_KEYWORD, _SECRET_IDENTIFIER, _PATH, _CONSTANT)
    return None if any(pattern.fullmatch(value) for pattern in harmless) else name


def _is_mixed(value: bytes) -> bool:
    """Return whether a value mixes letters with digits or symbols, as identifiers seldom do."""
    value = value.removesuffix(b"**")  # The end of bold text.
    return re.search(rb"[A-Za-z]", value) is not None and (
        re.search(rb"\d\D*\d|\d$|\d[a-z]|[!@#$%^&*+/=~]|[\x80-\xff]", value) is not None
    )


def _is_generated(value: bytes) -> bool:
    """Return whether a value is long and random enough to be a generated secret."""
    return len(value) >= 16 and looks_random(value)


def _is_variable_secret(match: re.Match[bytes]) -> bool:
    """Return whether `NAME=value`, as in a shell or a `.env` file, sets a secret.

    There, everything up to the next space is a literal.
    """
    name = _classify_candidate(match)
    if not name or not name.text.isupper():
        return False
    value = match["secret"]
    if _SETTING_LOOKUP.fullmatch(value) and not re.search(rb"[!@#$%^]|\d[(\[]", value):
        return False
    return name.is_password or len(value) >= (12 if value.isdigit() else 6)


def _is_assigned_secret(match: re.Match[bytes]) -> bool:
    """Return whether `name = value` or `name: value`, in code or settings, assigns a secret."""
    if not (name := _classify_candidate(match)):
        return False
    value = match["secret"]
    sign = match["sign"]
    if match["quote"]:
        return _is_quoted_secret(name, value)
    is_in_arn = sign == b":" and match.string.endswith(b":", 0, match.start())
    if is_in_arn or _CALL_OR_LITERAL.fullmatch(value):
        return False
    if _is_generated(value):
        return True
    if _EXPRESSION.fullmatch(value):
        return False
    if not name.is_password:
        return len(value) >= 8 and (_is_mixed(value) or (name.text.isupper() and b":" in sign))
    if _is_mixed(value):
        return True
    # A plain word: a password in settings, but a variable in code.
    is_code = b"." in name.text and b" =" in sign and name.text.startswith((b"self", b"this"))
    next_byte = match.string[match.end() : match.end() + 1]
    ends_line = next_byte in (b"", b"\n", b"\r", b"&", b"\\", b'"', b"'")
    if re.fullmatch(rb"[A-Z][A-Za-z]{5,}", value):
        return sign == b"=" or (ends_line and (name.text.isupper() or value.istitle()))
    is_word = re.fullmatch(rb"[a-z]{4,}(?:-[a-z]+)*|\d{4,}", value) is not None
    return is_word and not is_code and (ends_line or sign == b"=")


def _is_quoted_secret(name: _SecretName, value: bytes) -> bool:
    """Return whether a quoted string that is assigned to this name is a secret."""
    if value[:1] in b" ,)+" or value.endswith((b" ", b":")):
        return False  # The gap between two strings, as in `"Password: " + typed + "\n"`.
    if name.is_password:
        return not (b" " in value and b"password" in value.lower())  # Words on a form.
    if b" " in value or len(value) < 6 or re.fullmatch(rb"#[0-9A-Fa-f]{6}", value):
        return False
    is_plainly_named = name.text.isupper() or name.text.lower().endswith((b"secret", b"key"))
    return is_plainly_named or _is_mixed(value) or looks_random(value)


def _is_argument_secret(match: re.Match[bytes]) -> bool:
    """Return whether the string after a name is a secret, as in `getenv("DB_PASSWORD", "...")`.

    In a call it is the name's value or default, but in a list it is only another name.
    """
    name = _classify_candidate(match)
    value = match["secret"]
    if not name or b" " in value:
        return False
    is_default = name.text.isupper() and b"_" in name.text and len(value) >= 6
    return _is_generated(value) or (name.is_password and _is_mixed(value)) or is_default


def _is_flag_secret(match: re.Match[bytes]) -> bool:
    """Return whether the value of a command-line option such as `--token` is a secret."""
    name = _classify_candidate(match)
    value = match["secret"]
    if not (name and name.text.startswith(b"-")) or value.startswith((b"-", b"<", b"[", b"(")):
        return False
    if match["quote"] or _is_mixed(value) or looks_random(value):
        return len(value) >= 4 and not value.startswith(b" ")
    # `--password tunafish`, but not "the --password flag is".
    more_words = re.match(rb" [a-z]+ [a-z]", match.string[match.end() : match.end() + 30])
    is_prose = more_words or value in (b"flag", b"option", b"options", b"argument")
    return name.is_password and len(value) >= 4 and not is_prose


def _is_stated_secret(match: re.Match[bytes]) -> bool:
    """Return whether the word after a name in prose, as in "my password is ...", is a secret."""
    name = _classify_candidate(match)
    value = match["secret"]
    if not name or name.is_ambiguous or _PATH.fullmatch(value) or _EXPRESSION.fullmatch(value):
        return False
    if name.is_password:
        return _is_mixed(value) and re.search(rb"\d", value) is not None
    is_hash = re.fullmatch(rb"[0-9a-f-]+", value) and not match["verb"]
    return _is_generated(value) and not is_hash


ASSIGNMENT_RULES = (
    RedactionRule(
        "assignment",
        _NAME_TRIGGERS,
        rf"""(?=[A-Z]){_NAME_END}=(?!=)(?P<secret>"""
        r"""(?>(?:(?!\\n|[,;)]+(?:[\s"'`]|$))[^\s"'`]){1,4000}))""",
        _is_variable_secret,
    ),
    RedactionRule(
        "assignment",
        _NAME_TRIGGERS,
        rf"""{_NAME_END}(?:\\?["'`]\]?|\*\*)?(?:: ?(?:str|string|&str|String)(?= =))?"""
        rf"(?P<sign>[ \t]*(?::=|=>|=(?![=~])|:(?![:/]))(?:\*\*(?= ))?[ \t]*){_VALUE}",
        _is_assigned_secret,
    ),
    # `getenv("DB_PASSWORD", "...")`, `env.JWT_SECRET || "..."`.
    RedactionRule(
        "argument",
        _NAME_TRIGGERS,
        rf"""{_NAME_END}(?:["'], ?|(?:["'][)\]])? (?:\|\||\?\?|or) ){_QUOTED}"""
        rf"(?P<secret>{_INSIDE_QUOTES})",
        _is_argument_secret,
    ),
    RedactionRule("flag", _NAME_TRIGGERS, rf"{_NAME_END}(?:=| +){_VALUE}", _is_flag_secret),
    # In a sentence, a `.netrc` or `aws configure set`.
    RedactionRule(
        "stated",
        _NAME_TRIGGERS,
        rf"{_NAME_END}(?P<verb>(?: for [\w.@ -]{{1,40}}?)? (?:is|was|to)(?: now)?:?)?"
        r"""[ \t]+["'`]?(?P<secret>[^\s"'`(){}<>\[\]=]{5,500}[^\s"'`(){}<>\[\].,;:]=*)"""
        r"""(?=[.,;:]?(?:[\s"'`)]|$))""",
        _is_stated_secret,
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
        _NAME_TRIGGERS,
        rf"{_NAME_END}>(?P<secret>[^\s<]{{4,2000}})</",
        lambda match: _classify_candidate(match) is not None,
    ),
    RedactionRule(
        "element",
        _NAME_TRIGGERS,
        rf"""{_NAME_END}(?:["'],?\s+|\r?\n\s+)["']?value["']?[:=] ?["']?"""
        r"""(?P<secret>[^\s"']{4,2000})""",
        lambda match: _classify_candidate(match) is not None,
    ),
)
