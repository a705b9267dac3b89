"""One way to split text into terms, for documents and queries alike.

tantivy's analyzer does the bulk. What it cannot do is done first, in Python: bigrams for scripts
without spaces, Russian stems, Greek accents, and the parts of camelCase names.
"""

import re
import unicodedata
from collections.abc import Collection
from functools import cache, lru_cache
from itertools import chain

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from backstory.core.text import replace_surrogates

# English word lists.


_STOP = """
a about after again also am an and any are as at be been before being between but by can could d
did didn do does doesn doing don done during else for from had has have having he her here hers
him his how i if in into is it its just ll m many may me might mine much must my myself no not of
off on or our out over re s shall she should so some such t than that the their them then there
these they this those to too up us ve very was we were what when where which who whom whose why
will with would you your
"""
STOP_WORDS = _STOP.split()

# The forms of one word that no stemmer joins.
_IRREGULAR = """
go/went/gone get/got/gotten make/made take/took/taken come/came see/saw/seen give/gave/given
find/found tell/told say/said think/thought buy/bought bring/brought build/built run/ran
write/wrote/written break/broke/broken choose/chose/chosen begin/began/begun feel/felt keep/kept
leave/left lose/lost meet/met pay/paid send/sent spend/spent teach/taught win/won hold/held
catch/caught throw/threw/thrown draw/drew/drawn drive/drove/driven eat/ate/eaten fly/flew/flown
grow/grew/grown know/knew/known hear/heard sell/sold speak/spoke/spoken hide/hid/hidden
freeze/froze/frozen hang/hung stick/stuck forget/forgot/forgotten become/became wear/wore
sing/sang swim/swam sleep/slept ride/rode lead/led fall/fell show/shown child/children
person/people woman/women man/men
"""
IRREGULAR_FORMS = _IRREGULAR.split()

# What people say to an agent all day, whatever the work is about.
_FILLERS = """
add again agent all always anyone change changes check continue create current earlier get give go
good great help idea know last latest let like look make need never new next now ok okay one onto
open please remember right run see show still sure take tell thank thanks thing think try update
use want way work yeah yes
"""
FILLER_WORDS = _FILLERS.split()
# These say nothing of which session is meant, but a fact may be about just them.
_ROUTINE = "branch code comment commit conflict file fix main merge pr pull push rebase review"
CHORE_WORDS = [word for word in FILLER_WORDS if word not in ("always", "never")] + _ROUTINE.split()


# Long enough for a SHA-256 in hex.
_TERM_BYTES_BELOW = 65
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7a3\U00020000-\U0003134f"
)
_NEEDS_HELP = f"(?P<unspaced>[{_UNSPACED}]+)|(?P<cyrillic>[\u0400-\u0481]+)|[\u0386-\u03ce]+"
# Starting at the capital and looking behind is three times as fast as the obvious pattern.
_HUMP = re.compile(r"([A-Z](?:(?<=[a-z0-9].)|(?<=[A-Z].)(?=[a-z]{2}))[A-Za-z0-9]*)")
_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_ASCII = bytes(range(128))
_PART = re.compile(r"[A-Z]+s?(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*")


@cache
def get_analyzer() -> TextAnalyzer:
    return (
        TextAnalyzerBuilder(Tokenizer.simple())
        .filter(Filter.remove_long(_TERM_BYTES_BELOW))
        .filter(Filter.lowercase())
        .filter(Filter.ascii_fold())
        .filter(Filter.custom_stopword(STOP_WORDS))
        .filter(Filter.stemmer("english"))
        .build()
    )


def split_terms(text: str) -> list[str]:
    """The terms of a text in order, without the extras that `indexable` adds."""
    return get_analyzer().analyze(_folded(text))


def split_positioned_terms(text: str) -> list[tuple[int, str]]:
    """Terms with their positions, in which stop words leave gaps."""
    tokens = get_analyzer().pre_tokenize(_folded(text)).tokens
    return [(token.position, token.text) for token in tokens]


def prepare_for_index(text: str) -> str:
    """The text to give tantivy. Extras go at the end, where they break up no phrase."""
    extras = split_camel_case(text)
    folded = _folded(text, extras)
    return f"{folded} . {' '.join(extras)}" if extras else folded


def split_camel_case(text: str) -> list[str]:
    """`parse`, `HTTP` and `Response` for `parseHTTPResponse`."""
    pieces = _HUMP.split(text)  # What stands before each hump, then the hump.
    names = [
        (near := before[-_TERM_BYTES_BELOW:])[len(near.rstrip(_LETTERS)) :] + hump
        for before, hump in zip(pieces[::2], pieces[1::2], strict=False)
    ]
    return list(chain.from_iterable(map(_parts_of, dict.fromkeys(names))))


@lru_cache(maxsize=65_536)
def _parts_of(name: str) -> tuple[str, ...]:
    parts = _PART.findall(name) if len(name) < _TERM_BYTES_BELOW else []
    # Base64 and the like fall into many tiny parts that nobody searches for.
    return tuple(parts) if len(parts) > 1 and len(parts) * 2.4 < len(name) else ()


def irregular_forms(term: str) -> list[str]:
    """The terms for all forms of an irregular word; empty for a regular one."""
    return _irregular().get(term, [])


def map_forms_to_terms(asked: Collection[str]) -> dict[str, str]:
    """Each term that counts as one of these, with that one."""
    irregular = {form: term for term in asked for form in irregular_forms(term)}
    return irregular | {term: term for term in asked}


@cache
def _irregular() -> dict[str, list[str]]:
    return {term: group for group in map(split_terms, IRREGULAR_FORMS) for term in group}


def is_unspaced_script(character: str) -> bool:
    return not character.isascii() and re.match(f"[{_UNSPACED}]", character) is not None


def _folded(text: str, extras: list[str] | None = None) -> str:
    if text.isascii():
        return text

    def helped(match: re.Match[str]) -> str:
        run = match[0]
        if match.lastgroup == "cyrillic":
            return _russian_stem(run)
        if match.lastgroup != "unspaced":
            plain = unicodedata.normalize("NFD", run.casefold())
            return "".join(letter for letter in plain if not unicodedata.combining(letter))
        if extras is not None:
            extras.append(run[-1])  # Every other character starts a bigram, and is found by it.
        return f" {' '.join(run[at : at + 2] for at in range(max(1, len(run) - 1)))} "

    text = unicodedata.normalize("NFKC", replace_surrogates(text))
    text = text.replace("İ", "I")  # Its lower case has two parts.
    # Most text that is not ASCII only has dashes, arrows and accents. The big pattern takes
    # milliseconds to compile, which a hook should not spend on those.
    letters = set(text.encode().translate(None, _ASCII).decode())
    if any(letter >= "\u0386" and letter.isalpha() for letter in letters):
        return re.sub(_NEEDS_HELP, helped, text)
    return text


@cache
def _russian() -> TextAnalyzer:
    return TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.stemmer("russian")).build()


@lru_cache(maxsize=65_536)
def _russian_stem(word: str) -> str:
    return "".join(_russian().analyze(word.lower().replace("ё", "е")))


@cache
def filler_terms() -> frozenset[str]:
    return frozenset(split_terms(" ".join(FILLER_WORDS)))
