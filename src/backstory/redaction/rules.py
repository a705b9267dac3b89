"""Rules for credentials that are known by their shape, or by the protocol that carries them."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from backstory.redaction.values import is_placeholder, looks_like_key, looks_random
from backstory.redaction.vocabulary import is_terminology, is_words

# Not in the middle of a word, though an escaped newline or a %-escape may come first.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_B62 = "[A-Za-z0-9]"
_URL64 = "[A-Za-z0-9_-]"
_QUOTE = r"""(?:\\?["'`])?"""
_BREAK = r"(?:\s|\\[nr])"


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
    locate: Callable[[re.Match[bytes]], Iterable[tuple[int, int]]] | None = None
    """For a match that can hold several secrets: yields the start and the end of each."""


def is_real_value(match: re.Match[bytes]) -> bool:
    """Return whether the matched secret is more than a placeholder such as `$TOKEN`."""
    return not is_placeholder(match["secret"])


def _is_random_value(match: re.Match[bytes]) -> bool:
    """Return whether the matched secret looks generated, rather than made of words."""
    return looks_random(match["secret"])


def _is_authorization_token(match: re.Match[bytes]) -> bool:
    """Return whether the value after `Authorization:` is a token, and not prose or code."""
    value = match["secret"]
    is_name = re.fullmatch(rb"[A-Za-z_.]+", value) is not None
    if match["call"] or is_placeholder(value) or is_terminology(value):
        return False
    if not match["scheme"] and not re.search(rb"\d", value) and is_words(value):
        return False  # "Authorization: role-based".
    return not is_name or looks_random(value)


def _is_key_in_url(match: re.Match[bytes]) -> bool:
    """Return whether a generated part of a URL's path is a key, and not a commit's or a page's id.

    An id follows the name of its collection. A key follows the API's version or a word for a key,
    or is on a host that only programs call.
    """
    value = match["secret"]
    if not looks_like_key(value) or re.search(rb"[a-z]{4}[_-]|^[\da-f]{8}-", value[:-20]):
        return False
    if re.search(rb"/(?:v\d+|(?:api_?)?key|token|secret|(?:web)?hooks?|rpc|ws)/$", match["path"]):
        return True
    is_endpoint = re.search(rb"rpc|node|hook|mainnet|testnet", match["host"]) is not None
    if is_endpoint:
        return match["path"].count(b"/") <= 2
    return match["host"].startswith(b"api.") and match["path"] == b"/"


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
        rf"|(?:{_BREAK}++(?!-)[\w-]+: [^\n\\]{{0,200}}+){{0,8}}"
        r"(?:[^A-Za-z]{0,16}?(?>(?:\\[nr])*)[A-Za-z0-9+/=]{16,})+)",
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
        r"(?P<scheme>(?>[a-z-]{3,12}[ \t]+(?=\S)|))"
        r"(?P<secret>[\w.~+/=:|-]{6,}+)(?P<call>[(\[])?",
        _is_authorization_token,
    ),
    RedactionRule(
        "authorization", "bearer ", r"(?i)bearer +(?P<secret>[\w.~+/=|-]{16,})", _is_random_value
    ),
    RedactionRule(
        "cookie",
        "cookie",
        rf"(?i)cookie{_QUOTE}: ?{_QUOTE}(?!(?:samesite|max-age|path|domain|expires)=)"
        r"""(?P<secret>[\w.-]+=[^\s"'\\;]+(?:; ?[^\s"'\\;]+)*)""",
    ),
    RedactionRule(
        "url-password",
        "://",
        r"""://[^\s/:"'\[]{0,128}:(?!\d+[?#])(?P<secret>[^\s/"]{1,512}|(?!\d+/)[^\s@"]{1,128})@[\w\[$-]""",
        is_real_value,
    ),
    RedactionRule("url-password", "://", r"://(?P<secret>[\w-]{20,512}):?@", _is_random_value),
    # Go's MySQL driver has no scheme, so the password is looked for behind the trigger.
    RedactionRule(
        "url-password",
        "@tcp(|@unix(",
        r"@(?:tcp|unix)\(",
        is_real_value,
        lookbehind=r"(?<!\[redacted):(?P<secret>[^\s:\"']{3,128})\Z",
    ),
    RedactionRule(
        "url-key",
        "://",
        r"://(?P<host>[\w.:-]{1,100}+)(?P<path>/(?:[\w.-]{1,23}+/){0,5})"
        r"(?P<secret>[\w-]{24,200}+)(?!\.\w)",
        _is_key_in_url,
    ),
    RedactionRule(
        "url-signature",
        "sig=|signature=",
        r"(?i)(?<=[?&-])sig(?:nature)?=(?P<secret>[\w%+/=-]{24,})",
    ),
    RedactionRule(
        "sql-password",
        "identified by '|password '",
        r"(?:(?i:identified by|(?<=with )password|(?<=encrypted )password|(?<=login )password)"
        r"|PASSWORD) '(?P<secret>[^'\n]{1,200})'",
        is_real_value,
    ),
)
