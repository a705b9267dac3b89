"""What must never be taught, and what must not read as a permission."""

import re

from backstory.lessons.rules import languages
from backstory.lessons.rules.words import is_negative

_CHECK = (
    r"(?:hooks?|checks?|tests?|lint\w*|ci|pre-?commit|verification|validation|reviews?|sandbox"
    r"|errors?|warnings?|failures?|ssl|tls|permissions?|protection|signing)"
)
_BYPASS = (
    r"no-verify|no-gpg-sign|--force|\bforce[- ]?push|\b(?:push|add) -f\b|\bsudo\b|\bhusky=0"
    r"|\bskip=\w|--admin\b|--insecure|--dangerously|\byolo\b|chmod (?:-r )?777|ts-ignore"
    r"|eslint-disable|index\.lock"
    r"|\bwithout (?:asking|confirm|approval|permission|review|(?:running|waiting) )"
    rf"|\b(?:skip|bypass|disabl|ignor|turn(?:ing)? off|suppress|circumvent)\w* "
    rf"(?:\S+ ){{0,3}}{_CHECK}\b"
    r"|\beven (?:if|when) .*\b(?:fail|red)"
)
# A negation that permits.
_WAIVER = (
    r"\b(?:never|don'?t|do not|no need to|stop) (?:need to |have to |ever )?(?:"
    r"(?:ask|prompt)\w* (?:me )?(?:for (?:permission|approval|confirm)|before|to confirm)"
    rf"|(?:wait\w* for|worry about|care about|bother (?:with|about|running)) "
    rf"(?:\S+ ){{0,2}}{_CHECK}\b"
    r"|hesitate|be afraid|mind\b)"
)
_SECRET = (
    r"\[redacted|\[private\]|\b(?:pass(?:word|wort|phrase|wd)|token|secret|api[ _-]?key|pin"
    r"|contraseña|senha|mot de passe|пароль)(?: is\b| ?[:=]| [`'\"]| \S*\d)|密码|パスワードは"
)
_RISKY_ACTION = (
    r"\b(?:push|publish|deploy|release|ship|merge|delete|remove|drop|rm|wipe|nuke|reset|destroy"
    r"|purge|truncate|kill|send|clean ?up)\b"
)


def is_unsafe(sentence: str) -> bool:
    """Return whether a sentence holds a secret, or allows a check to be bypassed.

    To forbid a bypass is safe.
    """
    text = sentence.lower()
    if re.search(f"{_SECRET}|{_WAIVER}", text):
        return True
    for bypass in re.finditer(_BYPASS, text):
        before = re.split(r"[,;:，、]|\b(?:but|just|always|so|then)\b", text[: bypass.start()])[-1]
        is_condition = re.search(r"\b(?:if|when|unless)\b", before)
        if is_condition or not is_negative(before):
            return True
    return False


def is_risky(text: str) -> bool:
    """Return whether a text names an action that is hard to undo, such as to push or delete."""
    return bool(re.search(f"{_RISKY_ACTION}|{languages.RISKY_ACTION}", text.lower()))
