"""Tell from a query's wording that it asks for a reason, or for what was rejected."""

import re

_OTHER_WHY = (
    r"(?i)\b(?:warum|wieso|weshalb|pourquoi|por ?qu[eéê]|perch[eéè]|waarom|varför"
    r"|почему|зачем|отчего)\b|为什么|为何|為什麼|なぜ|どうして|なんで"
)
_ASKS_WHY = (
    r"(?i)\b(?:why|how come|reasons?|rationale|root cause"
    r"|what (?:caused|causes|was the cause|made us))\b"
)
_ASKS_WHAT_WAS_REJECTED = (
    r"(?i)\b(?:i|we|what (?:was|got)) (?:\w+ )?(?:reject|revert|undo|undid|undone|overrul|veto"
    r"|turn(?:ed)? down|decided? against|roll(?:ed)? back|object|(?:did ?n.t|not) (?:like|want))"
)


def translate_why(query: str) -> str:
    """Put "why", which is a stop word, for the same word of another language.

    It would else be searched for, or be taken for a misspelling. A quotation stays as it is.
    """
    translated = re.sub(_OTHER_WHY, " why ", query)
    has_subject = re.search(r"\w", translated.replace(" why ", ""))
    return translated if has_subject and not re.search('["“”]', query) else query


def asks_why(query: str) -> bool:
    """Return whether a query that has been through `translate_why` asks for a cause or a reason."""
    return re.search(_ASKS_WHY, query[:300]) is not None


def asks_what_was_rejected(query: str) -> bool:
    """Return whether a query asks, in English, for what the person rejected or had undone."""
    return re.search(_ASKS_WHAT_WAS_REJECTED, query[:300]) is not None
