"""Rules for credentials that are known only by their name: `DB_PASSWORD=...`, `--token ...`.

The same names fill ordinary code (`token = lexer.next()`, `password: str`), so each rule also
judges whether the value is a literal. A password can be any word; other secrets are generated.
"""

import re

from backstory.redaction.names import NamedRule, SecretName
from backstory.redaction.values import (
    CALL_OR_LITERAL,
    EXPRESSION,
    PATH,
    is_code_or_setting,
    is_generated,
    is_mixed,
    is_placeholder,
    looks_like_key,
    looks_like_password,
    looks_random,
)
from backstory.redaction.vocabulary import is_description, is_product_name, is_terminology, is_words

# After one of these, "the password to X" says where it goes, and not what it becomes.
_MOVING_VERB = re.compile(
    rb"(?i)\b(?:mov|migrat|convert|port|sen[dt]|cop[yi]|add|pass|writ|sav|giv|mail|email"
    rb"|forward|export|log)(?:e|es|s|ed|ing)? (?:\w+ ){0,3}\w*\Z"
)
_SETTING_LOOKUP = re.compile(rb"[a-z_][\w.]*(?:[(\[].*|\.[A-Z_]+)")

_QUOTED = r"""(?P<quote>\\?["'`])"""
_INSIDE_QUOTES = r"(?>(?:(?!(?P=quote))(?:\\.|.)){1,4000})"
_VALUE = (
    rf"(?:[bru]?{_QUOTED})?(?P<secret>(?(quote){_INSIDE_QUOTES}"
    r"""|(?>(?:(?!\\[nr"]|&\w++=|[,;)}](?:[\s"'`,;)}]|$|[\w ]++=))[^\s"'`]){1,4000})))"""
)


def _may_be_secret(name: SecretName, value: bytes) -> bool:
    """Return whether nothing about a name and its value rules out a secret in any syntax."""
    if len(value) < 3 or name.is_foreign or is_placeholder(value):
        return False
    if is_generated(value):
        return True
    if name.is_ambiguous and not (name.is_password and len(value) >= 8 and is_mixed(value)):
        return False
    return not (is_code_or_setting(value) or _is_lookup_key(name, value))


def _is_lookup_key(name: SecretName, value: bytes) -> bool:
    """Return whether a key is what something is filed under, as in `SESSION_KEY=user_session`."""
    subject = re.search(rb"(?i)(session|auth|account|client|service|app)[_-]?key$", name.text)
    if not subject or not re.fullmatch(rb"[a-z]+(?:[_.:-][a-z]+)+", value):
        return False
    words = set(re.findall(rb"[a-z]+", value))
    return b"secret" not in words and bool(words & {subject[1].lower(), b"id", b"name", b"user"})


def _is_about_secret(name: SecretName, match: re.Match[bytes]) -> bool:
    """Return whether a value tells of the secret, as in "Password: bcrypt", instead of being it.

    Words are believed more readily after a label in prose than after a variable's name.
    """
    value = match["secret"]
    is_word = re.fullmatch(rb"[A-Za-z][a-z]+", name.text) is not None
    is_code = match.groupdict().get("quote") or match.string.startswith(b"=", name.end)
    is_label = is_word and not (name.is_password or is_code)
    if is_label and name.text.lower() in (b"auth", b"token") and is_product_name(value):
        return True  # These two are followed by a method or a provider, as a rule.
    if name.text == b"Auth" and is_words(value):
        return True
    is_self_declared = (
        re.search(rb"(?i)(?:secret|pass|key|token)(?!s)", value) and b"/" not in value
    )
    return is_terminology(value) or (is_label and not is_self_declared and is_description(value))


def _is_variable_secret(name: SecretName, match: re.Match[bytes]) -> bool:
    """Return whether `NAME=value`, as in a shell or a `.env` file, sets a secret.

    There, everything up to the next space is a literal.
    """
    value = match["secret"]
    if not (name.text.isupper() and _may_be_secret(name, value)):
        return False
    if _SETTING_LOOKUP.fullmatch(value) and not re.search(rb"[!@#$%^]|\d[(\[]", value):
        return False
    return name.is_password or len(value) >= (12 if value.isdigit() else 6)


def _is_assigned_secret(name: SecretName, match: re.Match[bytes]) -> bool:
    """Return whether `name = value` or `name: value`, in code or settings, assigns a secret."""
    value = match["secret"]
    sign = match["sign"]
    if _is_about_secret(name, match) or not _may_be_secret(name, value):
        return False
    if match["quote"]:
        return _is_quoted_secret(name, value)
    is_in_arn = sign == b":" and match.string.endswith(b":", 0, name.start)
    # The shell's `${TOKEN:0:20}`.
    is_substring = sign == b":" and re.match(
        rb" ?-?\d{1,3}(?::-?\d+)?}", match.string[match.start("secret") : match.end() + 1]
    )
    if is_in_arn or is_substring or CALL_OR_LITERAL.fullmatch(value):
        return False
    if is_generated(value):
        return True
    if EXPRESSION.fullmatch(value):
        return False
    if not name.is_password:
        return len(value) >= 8 and (is_mixed(value) or (name.text.isupper() and b":" in sign))
    if is_mixed(value):
        return True
    # A plain word: a password in settings, but a variable in code.
    is_code = b"." in name.text and b" =" in sign and name.text.startswith((b"self", b"this"))
    next_byte = match.string[match.end() : match.end() + 1]
    ends_line = next_byte in (b"", b"\n", b"\r", b"&", b"\\", b'"', b"'")
    if re.fullmatch(rb"[A-Z][A-Za-z]{5,}", value):
        return sign == b"=" or (ends_line and (name.text.isupper() or value.istitle()))
    is_word = re.fullmatch(rb"[a-z]{4,}(?:-[a-z]+)*|\d{4,}", value) is not None
    return is_word and not is_code and (ends_line or sign == b"=")


def _is_quoted_secret(name: SecretName, value: bytes) -> bool:
    """Return whether a quoted string that is assigned to this name is a secret."""
    if value[:1] in b" ,)+" or value.endswith((b" ", b":")):
        return False  # The gap between two strings, as in `"Password: " + typed + "\n"`.
    if name.is_password:
        return not (b" " in value and b"password" in value.lower())  # Words on a form.
    if b" " in value or len(value) < 6 or re.fullmatch(rb"#[0-9A-Fa-f]{6}", value):
        return False
    is_plainly_named = name.text.isupper() or name.text.lower().endswith((b"secret", b"key"))
    return is_plainly_named or is_mixed(value) or looks_random(value)


def _is_argument_secret(name: SecretName, match: re.Match[bytes]) -> bool:
    """Return whether the string after a name is a secret, as in `getenv("DB_PASSWORD", "...")`.

    In a call it is the name's value or default, but in a list it is only another name.
    """
    value = match["secret"]
    if b" " in value or not _may_be_secret(name, value):
        return False
    is_default = name.text.isupper() and b"_" in name.text and len(value) >= 6
    return is_generated(value) or (name.is_password and is_mixed(value)) or is_default


def _is_flag_secret(name: SecretName, match: re.Match[bytes]) -> bool:
    """Return whether the value of a command-line option such as `--token` is a secret."""
    value = match["secret"]
    if not name.text.startswith(b"-") or value.startswith((b"-", b"<", b"[", b"(")):
        return False
    if not _may_be_secret(name, value):
        return False
    if match["quote"] or is_mixed(value) or looks_random(value):
        return len(value) >= 4 and not value.startswith(b" ")
    # `--password tunafish`, but not "the --password flag is".
    more_words = re.match(rb" [a-z]+ [a-z]", match.string[match.end() : match.end() + 30])
    is_prose = more_words or value in (b"flag", b"option", b"options", b"argument")
    return name.is_password and len(value) >= 4 and not is_prose


def _is_stated_secret(name: SecretName, match: re.Match[bytes]) -> bool:
    """Return whether the word after a name in prose, as in "my password is ...", is a secret."""
    value = match["secret"]
    if name.is_ambiguous:  # "My key ...", where a hash or an id is as likely.
        return name.text == b"key" and looks_like_key(value) and not value.islower()
    if not (is_mixed(value) or is_generated(value)):
        return False
    if EXPRESSION.fullmatch(value) or PATH.fullmatch(value) or _is_about_secret(name, match):
        return False
    if not _may_be_secret(name, value):
        return False
    verb = match["verb"] or b""
    if not name.is_password:
        is_hash = re.fullmatch(rb"[0-9a-f-]+", value) and not verb and name.text.lower() != b"key"
        return is_generated(value) and not is_hash
    before = match.string[max(0, name.start - 50) : name.start]
    if verb.endswith(b"to") and _MOVING_VERB.search(before):
        return len(value) >= 8 and looks_like_password(value) and not is_description(value)
    return re.search(rb"\d", value) is not None


def _is_element_secret(name: SecretName, match: re.Match[bytes]) -> bool:
    """Return whether the text of an element, or the `value` beside a name, is a secret."""
    return _may_be_secret(name, match["secret"])


ASSIGNMENT_RULES = (
    NamedRule(
        "assignment",
        r"""=(?!=)(?P<secret>(?>(?:(?!\\n|[,;)]{1,20}+(?:[\s"'`]|$))[^\s"'`]){1,4000}))""",
        _is_variable_secret,
    ),
    NamedRule(
        "assignment",
        r"""(?:\\?["'`]\]?|\*\*)?(?:: ?(?:str|string|&str|String)(?= =))?"""
        rf"(?P<sign>[ \t]*+(?::=|=>|=(?![=~])|:(?![:/]))(?:\*\*(?= ))?[ \t]*+){_VALUE}",
        _is_assigned_secret,
    ),
    # `getenv("DB_PASSWORD", "...")`, `env.JWT_SECRET || "..."`, `fill("[name=password]", "...")`.
    NamedRule(
        "argument",
        rf"""(?:(?:["']?\])?["'], ?|(?:["'][)\]])? (?:\|\||\?\?|or) ){_QUOTED}"""
        rf"(?P<secret>{_INSIDE_QUOTES})",
        _is_argument_secret,
    ),
    NamedRule("flag", rf"(?:=| ++){_VALUE}", _is_flag_secret),
    # In a sentence, a `.netrc` or `aws configure set`.
    NamedRule(
        "stated",
        r"(?P<verb>(?: for [\w.@ -]{1,40}?)?(?: is| was| to|'s)(?: now)?:?)?"
        r"""[ \t]++["'`]?(?P<secret>(?>[^\s"'`(){}<>\[\]=]{5,500}[^\s"'`(){}<>\[\].,;:])=*+)"""
        r"""(?=[.,;:]?(?:[\s"'`)]|$))""",
        _is_stated_secret,
    ),
    # An XML element, and a `name` beside its `value` as in Kubernetes or .NET.
    NamedRule("element", r">(?P<secret>[^\s<]{4,2000}+)</", _is_element_secret),
    NamedRule(
        "element",
        r"""(?:["'],?\s++|\r?\n\s++)["']?value["']?[:=] ?["']?(?P<secret>[^\s"']{4,2000})""",
        _is_element_secret,
    ),
)
