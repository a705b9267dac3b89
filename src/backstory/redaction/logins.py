"""Rules for a password that is handed to a command or a function, or follows its user's name."""

import re
from collections.abc import Iterator

from backstory.core.patterns import lazy_regex
from backstory.redaction.rules import RedactionRule, is_real_value
from backstory.redaction.values import (
    is_code_or_setting,
    is_placeholder,
    looks_like_key,
    looks_like_password,
)
from backstory.redaction.vocabulary import is_description

_ARGUMENT = (
    r"""["']?(?P<secret>(?<=")[^"\n]{1,4000}+|(?<=')[^'\n]{1,4000}+"""
    r"""|[^\s"'`;|&-](?>(?:[^\s"'`;|&]{1,500}+|&(?=\w)){0,8}))"""
)
_SAME_COMMAND = r"(?:[^\n;|&]|\\\n){0,400}?"
_PAIRED_PASSWORD = r"""["'`]?(?P<secret>[^\s"'`]{5,128}[^\s"'`.,;)])"""
_MAX_COMMAND_BYTES = 300
_READS_SECRET = lazy_regex(
    rb"\bsudo(?: -\w+)* (?:-[a-z]*S|--stdin)|--pass[\w-]{0,12}(?:stdin|fd)|--with-token"
    rb"|\bsecrets? (?:put|set|create|add|versions add)\b|\benv add \w*(?:KEY|TOKEN|SECRET|PASS)"
    rb"|^\s*(?:sudo )?(?:(?:ch|smb|ht|vnc)?passwd|su|kinit|cryptsetup"
    rb"|(?!grep|rg)\w+ (?:auth )?login)\b"
)
_STORES_SECRET = lazy_regex(rb"(?i)secret|passw|token|api.?key|SecureString")
_CALL_ARGUMENT = lazy_regex(rb"""\s*(?:(["'])(?P<literal>(?:(?!\1).)*)\1\s*|[^,]*)(?:,|\Z)""")


def _is_password_option(match: re.Match[bytes]) -> bool:
    """Return whether the value after `-p` is a password, and not a port or a placeholder."""
    return is_real_value(match) and not re.fullmatch(rb"\d{1,5}|[\d.]+(:\d+)+", match["secret"])


def _is_literal(value: bytes) -> bool:
    """Return whether a value in a password's place is spelled out, and not a stand-in for one."""
    return len(value) >= 4 and not (is_placeholder(value) or is_code_or_setting(value))


def _read_command_before(match: re.Match[bytes]) -> bytes:
    """Return the part of the command that stands before a match."""
    before = match.string[max(0, match.start() - _MAX_COMMAND_BYTES) : match.start()]
    return re.split(rb"[\n;|&]", before.replace(b"\\\n", b" "))[-1]


def _is_input_secret(match: re.Match[bytes]) -> bool:
    """Return whether a pipe or a here-string feeds a literal to a command that reads a secret."""
    command = match.groupdict().get("command") or _read_command_before(match)
    return _is_literal(match["secret"]) and _READS_SECRET.search(command) is not None


def _is_stored_secret(match: re.Match[bytes]) -> bool:
    """Return whether an option such as `--value` gives the value of a secret that is being set."""
    value = match["secret"]
    command = _read_command_before(match) + match["option"]
    if re.search(rb"\bsecret (?:set|create)\b|--secret-string", command):
        return _is_literal(value)
    if match["option"] == b" -b" or not _STORES_SECRET.search(command):
        return False
    return looks_like_key(value) or looks_like_password(value)


def _locate_call_passwords(match: re.Match[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the span of each password among the positional arguments of a call that logs in."""
    callee = match["callee"].lower()
    found = _CALL_ARGUMENT.finditer(match.string, *match.span("arguments"))
    arguments = [argument for argument in found if argument[0].strip()]
    # The user comes first, and before that the host that is connected to.
    first = 0 if callee.endswith(b"password") else 2 if callee.startswith(b"connect") else 1
    is_pair = len(arguments) == 2 and arguments[0]["literal"] and callee in (b"login", b"auth")
    for argument in arguments[first:]:
        value = argument["literal"] or b""
        is_word = is_pair and value.isalpha() and _is_literal(value)
        if is_word or looks_like_password(value) or looks_like_key(value):
            yield argument.span("literal")


def _is_paired_password(match: re.Match[bytes]) -> bool:
    """Return whether the second of a pair such as `admin / hunter2` is a password."""
    return looks_like_password(match["secret"]) and not is_description(match["secret"])


LOGIN_RULES = (
    RedactionRule(
        "command-password",
        "curl ",
        rf"""curl{_SAME_COMMAND}\s(?:-[a-zA-Z]{{0,4}}u|--user|--proxy-user)[ =]?["']?[^\s:"']*:"""
        r"""(?P<secret>[^\s"']+)""",
        is_real_value,
    ),
    RedactionRule(
        "command-password",
        "mysql|mariadb",
        rf"(?:mysql|mariadb)[\w-]{{0,40}}+(?= )(?! -(?:name|type)){_SAME_COMMAND}\s-p{_ARGUMENT}",
        is_real_value,
    ),
    RedactionRule(
        "command-password",
        "sshpass|docker login|podman login|az login|registry login|mongo",
        rf"(?:sshpass|\w+ login|mongo(?:sh|dump|restore)?)(?= ){_SAME_COMMAND}"
        rf"(?<=\s)-p ?{_ARGUMENT}",
        _is_password_option,
    ),
    RedactionRule(
        "command-password",
        "redis-cli",
        rf"redis-cli{_SAME_COMMAND}\s-a {_ARGUMENT}",
        is_real_value,
    ),
    RedactionRule(
        "command-password",
        "sqlcmd|zip ",
        rf"(?:sqlcmd|zip)(?=[ .]){_SAME_COMMAND}\s-P ?{_ARGUMENT}",
        is_real_value,
    ),
    RedactionRule(
        "command-password",
        "ldapsearch|ldapadd|ldapmodify|ldapdelete|ldapwhoami",
        rf"ldap[a-z]{{3,6}}(?= ){_SAME_COMMAND}\s-w {_ARGUMENT}",
        is_real_value,
    ),
    RedactionRule(
        "command-password",
        "htpasswd ",
        rf"htpasswd (?:-[a-zA-Z]{{0,5}}n[a-zA-Z]{{0,5}}|-[a-zA-Z]{{1,6}} \S{{1,200}})"
        rf" [\w.@-]{{1,64}} {_ARGUMENT}",
        lambda match: b"b" in match[0].split()[1] and _is_literal(match["secret"]),
    ),
    RedactionRule(
        "command-password",
        "echo |printf ",
        rf"""(?:echo|printf)(?: -[neE]{{1,2}}| ["']?%s(?:\\n)?["']?)? {_ARGUMENT}["']? ?\|"""
        r"(?P<command>[^\n|;&]{1,200})",
        _is_input_secret,
    ),
    RedactionRule("command-password", "<<<", rf"<<<(?!<) ?{_ARGUMENT}", _is_input_secret),
    RedactionRule(
        "command-password",
        "--body|--value|--secret-string|--from-literal| -b",
        r"(?P<option>--body|--value|--secret-string|--from-literal=[\w.-]{1,60}+| -b)"
        rf"[ =]{_ARGUMENT}",
        _is_stored_secret,
    ),
    RedactionRule(
        "login",
        "login|logon|signin|sign_in|auth|credential|connect|password",
        r"(?P<callee>(?i:log[io]n|sign_?in|auth(?!or)|credential|connect|password)\w{0,30}+)"
        r"""(?:\(| ?= ?\(|: \[)(?P<arguments>(?:"[^"\n]{0,200}"|'[^'\n]{0,200}'|[^()\[\]{}"'])"""
        r"{1,200}+)[)\]]",
        locate=_locate_call_passwords,
    ),
    RedactionRule(
        "login",
        "login|log in|logged in|sign in|creds|credential|account",
        r"(?i)(?:log ?in|logged in|sign in|creds|credentials?|account)(?: (?:to|for|at) \S{1,60})?"
        r"""(?: with| as| using| are| is|(?=[:*]))[:*]{0,3} ["'`]?[\w.@+-]{2,64}+["'`]?"""
        rf"(?: / |[/:]| and ){_PAIRED_PASSWORD}",
        _is_paired_password,
    ),
    RedactionRule(
        "login",
        "admin / |root / ",
        rf"(?i)(?<![\w/])(?:admin|root) / {_PAIRED_PASSWORD}",
        _is_paired_password,
    ),
    RedactionRule(
        "stated",
        " as the password| as password| is the password| for the password",
        r"(?i) (?:as|is|for) (?:the )?password(?![\w-]| (?:field|hash|label|column|input))",
        lambda match: looks_like_password(match["secret"]) and not is_description(match["secret"]),
        lookbehind=r"""(?<![^\s"'`])(?P<secret>[^\s"'`]{6,128})["'`]?\Z""",
    ),
    RedactionRule(
        "command-password",
        "requirepass ",
        rf"requirepass {_ARGUMENT}",
        lambda match: looks_like_password(match["secret"]) or looks_like_key(match["secret"]),
    ),
    RedactionRule(
        "login",
        "login ",
        r"login (?P<secret>[\w.-]{20,500}+)",
        lambda match: looks_like_key(match["secret"]),
    ),
)
