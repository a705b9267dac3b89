"""Rules for credentials that are known by their shape, or by the protocol that carries them."""

import re
from collections.abc import Callable
from typing import NamedTuple

# Not in the middle of a word, though an escaped newline or a %-escape may come first.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_B62 = "[A-Za-z0-9]"
_URL64 = "[A-Za-z0-9_-]"
_QUOTE = r"""(?:\\?["'`])?"""
_BREAK = r"(?:\s|\\[nr])"
_ARGUMENT = r"""["']?(?P<secret>(?<=")[^"\n]+|(?<=')[^'\n]+|[^\s"'`;|&-][^\s"'`;|&]*)"""
_SAME_COMMAND = r"(?:[^\n;|&]|\\\n){0,400}?"
_PLACEHOLDER = re.compile(
    rb"""(?x) \$\{.* | \$\(.* | \$[A-Z_][A-Z0-9_]* | \$[a-z_][A-Za-z_]* | \$\d | \$env:.*
    | \{\{.* | \{[\w.\[\]'"()]*\} | \#\{.* | %[sqvd] | %\w+% | %\(\w+\)s | <[\w .-]+> | `.*
    | \[redacted.* | [*xX.]+ | \xe2\x80\xa6 | (?i:redacted|your[-_ ].*)"""
)
_MIN_MEAN_WORD_CHARS = 3.2  # Random text changes between digits and letter cases more often.


class RedactionRule(NamedTuple):
    """How to find one kind of credential.

    `pattern` is tried wherever one of the `|`-separated `triggers` occurs, in any letter case.
    Its group `secret`, or else the whole match, is replaced if `confirm` agrees.
    """

    name: str
    triggers: str
    pattern: str
    confirm: Callable[[re.Match[bytes]], bool] | None = None
    lookbehind: str = ""
    """For a secret that stands before its trigger: a pattern that ends where `pattern` starts."""


def is_placeholder(value: bytes) -> bool:
    """Return whether a value only stands in for a secret, as `$TOKEN`, `<key>` and `****` do."""
    return _PLACEHOLDER.fullmatch(value) is not None


def looks_random(value: bytes) -> bool:
    """Return whether a value looks generated, unlike words joined by dashes, `_` or capitals."""
    for run in re.findall(rb"[A-Za-z0-9]{8,}", value):
        words = re.findall(rb"[0-9]+|[A-Z]?[a-z]+|[A-Z]+", run)
        if len(words) * _MIN_MEAN_WORD_CHARS > len(run) or (len(run) >= 32 and not run.isalpha()):
            return True
    return re.search(rb"[0-9a-f]{8}-[0-9a-f]{4}-|[A-Z0-9]{20}|[a-z0-9]{20}", value) is not None


def _is_real_value(match: re.Match[bytes]) -> bool:
    """Return whether the matched secret is more than a placeholder such as `$TOKEN`."""
    return not is_placeholder(match["secret"])


def _is_random_value(match: re.Match[bytes]) -> bool:
    """Return whether the matched secret looks generated, rather than made of words."""
    return looks_random(match["secret"])


def _is_authorization_token(match: re.Match[bytes]) -> bool:
    """Return whether the value after `Authorization:` is a token, and not prose or code."""
    value = match["secret"]
    is_name = re.fullmatch(rb"[A-Za-z_.]+", value) is not None
    return not is_placeholder(value) and (not is_name or looks_random(value))


def _is_password_option(match: re.Match[bytes]) -> bool:
    """Return whether the value after `-p` is a password, and not a port or a placeholder."""
    return _is_real_value(match) and not re.fullmatch(rb"\d{1,5}|[\d.]+(:\d+)+", match["secret"])


def _key_rule(name: str, prefixes: str, rest: str, *, random: bool = False) -> RedactionRule:
    """Make the rule for a token that is one of the `|`-separated prefixes, followed by `rest`.

    With `random`, the token must also look generated.
    """
    pattern = f"{_WORD_START}(?:{prefixes.replace('.', '[.]')}){rest}"
    if random:
        return RedactionRule(name, prefixes, pattern, lambda match: looks_random(match[0]))
    return RedactionRule(name, prefixes, pattern)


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
    _key_rule("age-key", "AGE-SECRET-KEY-1", "[A-Z0-9]{50,}"),
    _key_rule("jwt", "eyJ", rf"{_URL64}{{8,2000}}\.{_URL64}{{2,}}(?:\.{_URL64}*){{1,3}}"),
    _key_rule("aws-key", "AKIA|ASIA|ABIA|ACCA", "[A-Z0-9]{16}(?![A-Za-z0-9])"),
    _key_rule("github-token", "ghp_|gho_|ghu_|ghs_|ghr_", f"{_B62}{{20,}}"),
    _key_rule("github-pat", "github_pat_", r"\w{30,}"),
    _key_rule("gitlab-token", "glpat-|gldt-|glrt-|glptt-|glcbt-", rf"{_URL64}{{20,}}(?:\.\w+)*"),
    _key_rule("model-key", "sk-ant-|sk-proj-|sk-svcacct-|sk-admin-|sk-or-", f"{_URL64}{{20,}}"),
    _key_rule("provider-key", "sk-|xai-|pplx-|nvapi-|tvly-|csk-", f"{_URL64}{{20,}}", random=True),
    _key_rule("service-key", "gsk_|r8_|hf_|npm_|ntn_|sbp_|lin_api_|pcsk_", rf"{_B62}{{30,}}\w*"),
    _key_rule("stripe-key", "sk_live_|sk_test_|rk_live_|rk_test_|whsec_", f"{_B62}{{16,}}"),
    _key_rule("google-key", "AIza|GOCSPX-|ya29.", rf"{_URL64}{{24,}}(?:\.{_URL64}+)*"),
    _key_rule(
        "slack-token", "xoxa-|xoxb-|xoxc-|xoxe-|xoxp-|xoxr-|xoxs-|xapp-", r"\d[A-Za-z0-9-]{9,}"
    ),
    _key_rule("sendgrid-key", "SG.", rf"{_URL64}{{16,64}}\.{_URL64}{{30,}}"),
    _key_rule("registry-token", "pypi-Ag|dckr_pat_|rubygems_", f"{_URL64}{{24,}}", random=True),
    _key_rule(
        "platform-token",
        "dop_v1_|doo_v1_|shpat_|shpss_|shpca_|hvs.|hvb.|dp.pt.|dp.st.|glsa_|sntrys_|sntryu_"
        "|tskey-|PMAK-|ATATT3|figd_|sb_secret_|pscale_tkn_|pscale_pw_|lsv2_pt_|lsv2_sk_",
        r"[\w=+/-]{20,}",
        random=True,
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
        _is_authorization_token,
    ),
    RedactionRule(
        "authorization", "bearer ", r"(?i)bearer +(?P<secret>[\w.~+/=|-]{16,})", _is_random_value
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
        _is_real_value,
    ),
    RedactionRule("url-password", "://", r"://(?P<secret>[\w-]{20,512}):?@", _is_random_value),
    # Go's MySQL driver has no scheme, so the password is looked for behind the trigger.
    RedactionRule(
        "url-password",
        "@tcp(|@unix(",
        r"@(?:tcp|unix)\(",
        _is_real_value,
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
        _is_real_value,
    ),
    RedactionRule(
        "command-password",
        "mysql|mariadb",
        rf"(?:mysql|mariadb)[\w-]*(?= )(?! -(?:name|type)){_SAME_COMMAND}\s-p{_ARGUMENT}",
        _is_real_value,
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
        _is_real_value,
    ),
    RedactionRule(
        "command-password", "sqlcmd", rf"sqlcmd{_SAME_COMMAND}\s-P ?{_ARGUMENT}", _is_real_value
    ),
    RedactionRule(
        "sql-password",
        "identified by '|password '",
        r"(?:(?i:identified by|(?<=with )password|(?<=encrypted )password|(?<=login )password)"
        r"|PASSWORD) '(?P<secret>[^'\n]{1,200})'",
        _is_real_value,
    ),
)
