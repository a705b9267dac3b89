"""Judge a value by itself: a placeholder, code, something generated, or like a password."""

import re

from backstory.core.patterns import lazy_regex
from backstory.redaction.vocabulary import is_description, is_terminology

_PLACEHOLDER = lazy_regex(
    rb"""(?x) \$\{.* | \$\(.* | \$[A-Z_][A-Z0-9_]* | \$[a-z_][A-Za-z_]* | \$\d | \$env:.*
    | \{\{.* | \{[\w.\[\]'"()]*\} | \#\{.* | %[sqvd] | %\w+% | %\(\w+\)s | <[\w .-]+> | `.*
    | \[redacted.* | [*xX.]+ | \xe2\x80\xa6 | (?i:redacted|your[-_ ].*)
    | <[A-Za-z_-]+ | [a-z_-]{1,12}[_-](?:[xX]{3,}|\.{3}|\xe2\x80\xa6)
    | [a-z_-]*(?:key|token|secret|password)[_-]here | \((?:\.|\\[Sw])[*+]\??\).*"""
)
_MIN_MEAN_WORD_CHARS = 3.2  # Random text changes between digits and letter cases more often.

# Values that are code or configuration, and no secret.
_KEYWORD = lazy_regex(
    rb"(?i)str|string|bytes|int|bool|boolean|any|text|unknown|none|null|nil|undefined|true|false"
    rb"|yes|no|on|off|await|new|required|optional|varchar|inherit|write|read|value|hashed|empty"
    rb"|ok|failed|passed|skipped|pass|password|passwd|pwd|secret|token|key|credentials?|auth"
)
# A variable or a setting that holds a secret: `db_password`, `newToken`, `x-api-key`.
_SECRET_IDENTIFIER = lazy_regex(
    rb"[A-Za-z_.-]*(?:[_.-](?:pass|password|passwd|pwd|secret|token|key|credential|auth)"
    rb"|Password|Passwd|Secret|Token|Key|Credential|Auth)s?|passphrase|tokens|keys|apikey"
)
PATH = lazy_regex(rb"(?:~|\$\w+|\.{0,2})/[\w./-]*|\w+://[^@]*|[\w./-]+\.(?:json|pem|key|txt|ya?ml)")
_CONSTANT = lazy_regex(rb"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")
_CHAINED_CALL = lazy_regex(rb"[a-z_]\w*(?:\.\w+)*\(\)\.[a-z].*")
_CSS_VARIABLE = lazy_regex(rb"--[a-z]+(?:-[a-z]+)*(?:-\d{1,3})?")
EXPRESSION = lazy_regex(
    rb"[&*!@$]?[A-Za-z_]\w*(?:(?:\.|::|->|\?\.)[A-Za-z_]\w*)+!?|[&*][A-Za-z_]+|[a-z\d]+(?:_[a-z]+)+"
)
CALL_OR_LITERAL = lazy_regex(
    rb"[&*!$]?(?:[A-Za-z_](?:[\w.:!?]|->)*)?[(\[{<][\w.,:=&*+|?$()\[\]{}<>-]*(?:(?<=[)\]])!)?"
)
_TOKEN = lazy_regex(rb"[\w+/.~|:-]+=*")
# A file, an address, a member, a selector, an option, a quantity or a regular expression.
_REFERENCE = lazy_regex(
    rb".*\.[a-z]{1,5}(?::\d+)*|[a-z_]\w*(?:\.\w+)+|\w+://.*|(?:[.#@]|--?)[a-z][\w/-]*"
    rb"|v?\d+(?:[.:/-]\d+)+.{0,8}|[\w.-]+:\d+|\w+=.+|\$?\w+(?:(?:->|::)\w+)+|.*\\[sdwb].*"
)


def is_placeholder(value: bytes) -> bool:
    """Return whether a value only stands in for a secret, as `$TOKEN`, `<key>` and `****` do."""
    return _PLACEHOLDER.fullmatch(value) is not None


def looks_random(value: bytes) -> bool:
    """Return whether a value looks generated, unlike words joined by dashes, `_` or capitals."""
    for run in re.findall(rb"[A-Za-z0-9]{8,}", value):
        words = re.findall(rb"[0-9]+|[A-Z]?[a-z]+|[A-Z]+", run)
        if len(words) * _MIN_MEAN_WORD_CHARS > len(run) or (len(run) >= 32 and not run.isalpha()):
            return True
        # About half of random letters are capitals, and far fewer of a name's.
        if len(run) >= 28 and 0.25 <= len(re.findall(rb"[A-Z]", run)) / len(run) <= 0.75:
            return True
    return re.search(rb"[0-9a-f]{8}-[0-9a-f]{4}-|[A-Z0-9]{20}|[a-z0-9]{20}", value) is not None


def is_mixed(value: bytes) -> bool:
    """Return whether a value mixes letters with digits or symbols, as identifiers seldom do."""
    value = value.removeprefix(b"**").removesuffix(b"**")  # Bold text.
    if not re.search(rb"[A-Za-z]", value):
        return False
    if re.search(rb"\d\D*\d|\d$|\d[a-z]|[!@#$%^&*+/=~]|[\x80-\xff]", value):
        return True
    # One digit before a capital is common in names too, such as `Argon2Hasher`.
    return re.search(rb"\d", value) is not None and looks_random(value)


def is_generated(value: bytes) -> bool:
    """Return whether a value is long and random enough to be a generated secret."""
    return len(value) >= 16 and looks_random(value)


def is_code_or_setting(value: bytes) -> bool:
    """Return whether a value is a keyword, a path, or the name of something that holds a secret."""
    harmless = (_KEYWORD, _SECRET_IDENTIFIER, PATH, _CONSTANT, _CHAINED_CALL, _CSS_VARIABLE)
    return any(pattern.fullmatch(value) for pattern in harmless)


def looks_like_key(value: bytes) -> bool:
    """Return whether a value is a generated key, in a place where most values are not."""
    return (
        is_generated(value)
        and _TOKEN.fullmatch(value) is not None
        and (len(value) >= 24 or not value.isalpha())
        and not (is_code_or_setting(value) or _REFERENCE.fullmatch(value) or is_description(value))
    )


def looks_like_password(value: bytes) -> bool:
    """Return whether a value is a password, in a place where most values are not."""
    if not re.fullmatch(rb"[!-~]{6,128}", value) or is_placeholder(value):
        return False
    if not (value.isdigit() or (is_mixed(value) and re.search(rb"[\d!@#$%^&]", value))):
        return False
    is_call = value[-1:] in b")]}>" and CALL_OR_LITERAL.fullmatch(value)
    is_prose = is_description(value) if b"/" in value else is_terminology(value)
    return not (is_call or is_prose or is_code_or_setting(value) or _REFERENCE.fullmatch(value))
