"""Rules for credentials that are plain digits or plain words: PINs, recovery codes, seed phrases.

Their labels have other meanings too, such as a chip's pin, so the value's form must fit as well.
"""

import re

from backstory.redaction.rules import RedactionRule

_LABEL_END = r"""["'*`]{0,2}(?: for [\w ]{1,30}?)?(?: ?[:=]| is:?| \|)\*{0,2}"""
_MIN_PHRASE_WORDS = 12
# A wallet's word list has none of these, and a sentence of twelve words seldom lacks them all.
_SENTENCE_WORDS = frozenset({b"the", b"and", b"for", b"are", b"was", b"not", b"with", b"should"})


def _is_pin(match: re.Match[bytes]) -> bool:
    """Return whether digits are a PIN, and not the year of a version that is pinned."""
    is_year = re.fullmatch(rb"20[0-3]\d", match["secret"]) is not None
    return match[0].startswith(b"PIN") or not is_year


def _is_seed_phrase(match: re.Match[bytes]) -> bool:
    """Return whether a run of words can be a wallet's seed phrase."""
    return _SENTENCE_WORDS.isdisjoint(match["secret"].split()[:_MIN_PHRASE_WORDS])


CODE_RULES = (
    RedactionRule(
        "pin",
        "pin",
        rf"""(?<![A-Za-z])(?i:pin(?:[ _-]?code)?){_LABEL_END} ?["'`]?(?P<secret>\d{{4,8}}+)"""
        r"(?![\w%]|[.,:/-]\d)",
        _is_pin,
    ),
    RedactionRule(
        "recovery-code",
        "recovery code|backup code",
        rf"""(?i:(?:recovery|backup) code){_LABEL_END}\s{{0,9}}+["'`]?"""
        r"(?P<secret>(?=[A-Za-z-]{0,40}\d)[A-Za-z\d]{4,10}+(?>(?:-[A-Za-z\d]{4,10}+){1,8}))",
    ),
    RedactionRule(
        "seed-phrase",
        "mnemonic|seed|recovery",
        r"(?i:mnemonic(?:[ _-]?(?:phrase|words))?|(?:seed|recovery)[ _-]?(?:phrase|words))"
        rf"""(?:{_LABEL_END}|\()\s{{0,20}}+["'`]?"""
        r"(?P<secret>[a-z]{3,8}+(?>(?: [a-z]{3,8}+\b){11,23}))",
        _is_seed_phrase,
    ),
)
