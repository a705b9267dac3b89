"""Credentials that are known by their shape, or by the protocol that carries them."""

import re
from collections.abc import Callable
from typing import NamedTuple


class RedactionRule(NamedTuple):
    """`pattern` is tried wherever one of `triggers` occurs, in any letter case.

    Its group `secret`, or else the whole match, is replaced if `confirm` agrees.
    """

    name: str
    triggers: str
    pattern: str
    confirm: Callable[[re.Match[bytes]], bool] | None = None
    lookbehind: str = ""
    """For a secret that stands before its trigger: a pattern that ends where `pattern` starts."""


# Not in the middle of a word, though an escaped newline or a %-escape may come first.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"

_STANDS_IN = re.compile(
    rb"""(?x) \$\{.* | \$\(.* | \$[A-Z_][A-Z0-9_]* | \$[a-z_][A-Za-z_]* | \$\d | \$env:.*
    | \{\{.* | \{[\w.\[\]'"()]*\} | \#\{.* | %[sqvd] | %\w+% | %\(\w+\)s | <[\w .-]+> | `.*
    | \[redacted.* | [*xX.]+ | \xe2\x80\xa6 | (?i:redacted|your[-_ ].*)"""
)


def is_placeholder(value: bytes) -> bool:
    """Whether this is a variable or a blank to fill in, and no value at all."""
    return _STANDS_IN.fullmatch(value) is not None


def is_value(match: re.Match[bytes]) -> bool:
    return not is_placeholder(match["secret"])


def looks_random(value: bytes) -> bool:
    """Tell a generated string from words joined by dashes, underscores or capitals."""
    return (
        any(
            len(re.findall(rb"[0-9]+|[A-Z]?[a-z]+|[A-Z]+", part)) * 3.2 > len(part)
            or (len(part) >= 32 and not part.isalpha())
            for part in re.findall(rb"[A-Za-z0-9]{8,}", value)
        )
        or re.search(rb"[0-9a-f]{8}-[0-9a-f]{4}-|[A-Z0-9]{20}|[a-z0-9]{20}", value) is not None
    )


def _is_generated(match: re.Match[bytes]) -> bool:
    return looks_random(match[0])


def _is_credential(match: re.Match[bytes]) -> bool:
    """After `Authorization:` or `Bearer` may come prose or code, as well as a token."""
    value = match["secret"]
    is_name = re.fullmatch(rb"[A-Za-z_.]+", value) is not None
    return not is_placeholder(value) and (not is_name or looks_random(value))


def _key(name: str, prefixes: str, rest: str, *, check: bool = False) -> RedactionRule:
    pattern = f"{WORD_START}(?:{prefixes.replace('.', '[.]')}){rest}"
    return RedactionRule(name, prefixes, pattern, _is_generated if check else None)


_B62 = "[A-Za-z0-9]"
_URL64 = "[A-Za-z0-9_-]"
_QUOTE = r"""(?:\\?["'`])?"""
_BREAK = r"(?:\s|\\[nr])"
_ARGUMENT = r"""["']?(?P<secret>(?<=")[^"\n]+|(?<=')[^'\n]+|[^\s"'`;|&-][^\s"'`;|&]*)"""
_SAME_COMMAND = r"(?:[^\n;|&]|\\\n){0,400}?"

SHAPE_RULES = (
    RedactionRule(
        "private-key",
        "-----BEGIN ",
        r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:"
        r"(?s:(?!-----BEGIN).){20,16000}?-----END [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        # Cut short, as by `head`: take every line that still looks like part of a key.
        rf"|(?:{_BREAK}+[\w-]+: [^\n\\]*)*"
        r"(?:[^A-Za-z]{0,16}?(?:\\[nr])*[A-Za-z0-9+/=]{16,})+)",
    ),
    RedactionRule(
        "putty-key",
        "Private-Lines:",
        rf"Private-Lines: \d+{_BREAK}+(?P<secret>(?:[A-Za-z0-9+/=]{{4,}}(?![\w-]){_BREAK}*)+)",
    ),
    _key("age-key", "AGE-SECRET-KEY-1", "[A-Z0-9]{50,}"),
    _key("jwt", "eyJ", rf"{_URL64}{{8,2000}}\.{_URL64}{{2,}}(?:\.{_URL64}*){{1,3}}"),
    _key("aws-key", "AKIA|ASIA|ABIA|ACCA", "[A-Z0-9]{16}(?![A-Za-z0-9])"),
    _key("github-token", "ghp_|gho_|ghu_|ghs_|ghr_", f"{_B62}{{20,}}"),
    _key("github-pat", "github_pat_", r"\w{30,}"),
    _key("gitlab-token", "glpat-|gldt-|glrt-|glptt-|glcbt-", rf"{_URL64}{{20,}}(?:\.\w+)*"),
    _key("model-key", "sk-ant-|sk-proj-|sk-svcacct-|sk-admin-|sk-or-", f"{_URL64}{{20,}}"),
    _key("provider-key", "sk-|xai-|pplx-|nvapi-|tvly-|csk-", f"{_URL64}{{20,}}", check=True),
    _key("service-key", "gsk_|r8_|hf_|npm_|ntn_|sbp_|lin_api_|pcsk_", rf"{_B62}{{30,}}\w*"),
    _key("stripe-key", "sk_live_|sk_test_|rk_live_|rk_test_|whsec_", f"{_B62}{{16,}}"),
    _key("google-key", "AIza|GOCSPX-|ya29.", rf"{_URL64}{{24,}}(?:\.{_URL64}+)*"),
    _key("slack-token", "xoxa-|xoxb-|xoxc-|xoxe-|xoxp-|xoxr-|xoxs-|xapp-", r"\d[A-Za-z0-9-]{9,}"),
    _key("sendgrid-key", "SG.", rf"{_URL64}{{16,64}}\.{_URL64}{{30,}}"),
    _key("registry-token", "pypi-Ag|dckr_pat_|rubygems_", f"{_URL64}{{24,}}", check=True),
    _key(
        "platform-token",
        "dop_v1_|doo_v1_|shpat_|shpss_|shpca_|hvs.|hvb.|dp.pt.|dp.st.|glsa_|sntrys_|sntryu_"
        "|tskey-|PMAK-|ATATT3|figd_|sb_secret_|pscale_tkn_|pscale_pw_|lsv2_pt_|lsv2_sk_",
        r"[\w=+/-]{20,}",
        check=True,
    ),
    RedactionRule("telegram-token", ":AA", rf"(?<=\d{{8}}):(?P<secret>AA{_URL64}{{30,}})"),
    RedactionRule(
        "webhook",
        "hooks.slack.com/|/api/webhooks/",
        r"(?:hooks\.slack\.com/\w+|/api/webhooks/\d+)/(?P<secret>[\w/-]{20,})",
    ),
    RedactionRule(
        "authorization",
        "authorization",
        rf"(?i)authorization{_QUOTE}\]?[ \t]*[:=,][ \t]*{_QUOTE}"
        r"(?>[a-z-]{3,12}[ \t]+(?=\S)|)"
        r"(?P<secret>[\w.~+/=:|-]{6,}+)(?![(\[])",
        _is_credential,
    ),
    RedactionRule(
        "authorization",
        "bearer ",
        r"(?i)bearer +(?P<secret>[\w.~+/=|-]{16,})",
        lambda match: looks_random(match["secret"]),
    ),
    RedactionRule(
        "cookie",
        "cookie",
        rf"""(?i)cookie{_QUOTE}: ?{_QUOTE}(?P<secret>[\w.-]+=[^\s"'\\;]+(?:; ?[^\s"'\\;]+)*)""",
    ),
    RedactionRule(
        "url-password",
        "://",
        r"""://[^\s/:"'\[]{0,128}:(?!\d+[?#])(?P<secret>[^\s/"]{1,512}|(?!\d+/)[^\s@"]{1,128})@[\w\[$-]""",
        is_value,
    ),
    RedactionRule(
        "url-password",
        "://",
        r"://(?P<secret>[\w-]{20,512}):?@",
        lambda match: looks_random(match["secret"]),
    ),
    # Go's MySQL driver has no scheme, so the password is looked for behind the trigger.
    RedactionRule(
        "url-password",
        "@tcp(|@unix(",
        r"@(?:tcp|unix)\(",
        is_value,
        lookbehind=r"(?<!\[redacted):(?P<secret>[^\s:\"']{3,128})\Z",
    ),
    RedactionRule(
        "url-signature",
        "sig=|signature=",
        r"(?i)(?<=[?&-])sig(?:nature)?=(?P<secret>[\w%+/=-]{24,})",
    ),
    RedactionRule(
        "command-password",
        "curl ",
        rf"""curl{_SAME_COMMAND}\s(?:-[a-zA-Z]{{0,4}}u|--user|--proxy-user)[ =]?["']?[^\s:"']*:"""
        r"""(?P<secret>[^\s"']+)""",
        is_value,
    ),
    RedactionRule(
        "command-password",
        "mysql|mariadb",
        rf"(?:mysql|mariadb)[\w-]*(?= )(?! -(?:name|type)){_SAME_COMMAND}\s-p{_ARGUMENT}",
        is_value,
    ),
    RedactionRule(
        "command-password",
        "sshpass|docker login|podman login|az login|registry login|mongo",
        rf"(?:sshpass|\w+ login|mongo(?:sh|dump|restore)?)(?= ){_SAME_COMMAND}"
        rf"(?<=\s)-p ?{_ARGUMENT}",
        lambda match: (
            is_value(match) and not re.fullmatch(rb"\d{1,5}|[\d.]+(:\d+)+", match["secret"])
        ),
    ),
    RedactionRule(
        "command-password", "redis-cli", rf"redis-cli{_SAME_COMMAND}\s-a {_ARGUMENT}", is_value
    ),
    RedactionRule(
        "command-password", "sqlcmd", rf"sqlcmd{_SAME_COMMAND}\s-P ?{_ARGUMENT}", is_value
    ),
    RedactionRule(
        "sql-password",
        "identified by '|password '",
        r"(?:(?i:identified by|(?<=with )password|(?<=encrypted )password|(?<=login )password)"
        r"|PASSWORD) '(?P<secret>[^'\n]{1,200})'",
        is_value,
    ),
)
