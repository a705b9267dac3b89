"""Split text into search terms, in the same way for documents and for queries.

tantivy's analyzer does the bulk. What it cannot do is done first, in Python: bigrams for scripts
without spaces, Russian stems, accents and vowel marks, names such as C++, and the parts of
camelCase names.
"""

import re
import unicodedata
from collections.abc import Collection
from functools import cache, lru_cache
from itertools import chain

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from backstory.core.text import replace_surrogates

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
_MAX_TERM_BYTES = 64
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7a3\U00020000-\U0003134f"
)
# The vowel marks and accents of Hebrew and Arabic, and the stroke that stretches an Arabic word.
OPTIONAL_MARKS = (
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed"
)
# Arabic's alef, bare and then with the marks that Unicode makes part of the letter.
ALEFS = "\u0627\u0622\u0623\u0625\u0671"
# The letters and signs of the scripts from Devanagari to Sinhala, without their full stops.
INDIC = "\u0900-\u0963\u0971-\u0df3"
_JOINERS = "\u200c\u200d"
# tantivy ends a word at a virama, the sign that cancels a vowel, so a letter stands in for it.
_VIRAMA_STAND_IN = "\u02cc"
_VIRAMA_CLASS = 9  # Unicode's combining classes.
_NUKTA_CLASS = 7
# A run of a script that tantivy cannot take as it is. The last alternative is Greek.
_SCRIPT_RUN = (
    f"(?P<unspaced>[{_UNSPACED}]+)|(?P<cyrillic>[\u0400-\u0481]+)|(?P<semitic>[\u0591-\u06ed]+)"
    f"|(?P<indic>[{INDIC}][{INDIC}{_JOINERS}]*)|[\u0386-\u03ce]+"
)
# The signs that belong to the names C++, C#, F# and .NET. Each pattern starts at the sign and
# looks behind, so that it is found quickly. `example.net` and `main.c#L4` have no such name.
_PLUS_PLUS = r"\+\+(?<=(?<![A-Za-z0-9])[Cc]..)"
_SHARP = r"#(?<=(?<![A-Za-z0-9.])[CcFf].)(?![A-Za-z])"
_DOT_NET = r"\.(?ai:net(?![a-z])(?:(?<![\w.)\]}]....)|(?<=\b(?:asp|ado)....)|(?<=\bvb....)))"
# A camelCase name from its second part on, as `Response` in `parseResponse`.
# Starting at the capital and looking behind is three times as fast as the obvious pattern.
_CAMEL_TAIL = re.compile(r"([A-Z](?:(?<=[a-z0-9].)|(?<=[A-Z].)(?=[a-z]{2}))[A-Za-z0-9]*)")
_CAMEL_PART = re.compile(r"[A-Z]+s?(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*")
# Base64 and the like fall into many tiny parts that nobody searches for.
_MIN_MEAN_PART_CHARS = 2.4
_ALPHANUMERIC = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_MAX_KNOWN_WORDS = 65_536
_ASCII_BYTES = bytes(range(128))
_SIGNS = bytes(byte for byte in _ASCII_BYTES if not chr(byte).isalnum())
_SIGNS_TO_SPACES = bytes.maketrans(_SIGNS, b" " * len(_SIGNS))


@cache
def get_analyzer() -> TextAnalyzer:
    """Return the tantivy analyzer that turns text into lower-case stems, without stop words."""
    return (
        TextAnalyzerBuilder(Tokenizer.simple())
        .filter(Filter.remove_long(_MAX_TERM_BYTES + 1))
        .filter(Filter.lowercase())
        .filter(Filter.ascii_fold())
        .filter(Filter.custom_stopword(STOP_WORDS))
        .filter(Filter.stemmer("english"))
        .build()
    )


def split_terms(text: str) -> list[str]:
    """Return a text's search terms in order, without the extras that `prepare_for_index` adds."""
    return get_analyzer().analyze(_normalize(text))


def split_positioned_terms(text: str) -> list[tuple[int, str]]:
    """Return each search term of a text with its position. Stop words leave gaps."""
    tokens = get_analyzer().pre_tokenize(_normalize(text)).tokens
    return [(token.position, token.text) for token in tokens]


def prepare_for_index(text: str) -> str:
    """Normalize a text for the analyzer, and append extra words such as its camelCase parts.

    The extras go at the end, where they break up no phrase.
    """
    extras = split_camel_case(text)
    normalized = _normalize(text, extras)
    return f"{normalized} . {' '.join(extras)}" if extras else normalized


def join_distinct_terms(text: str) -> str:
    """Return the terms under which a text's distinct words are indexed, in no order, with spaces.

    Code and logs repeat their words, so this costs a fraction of analyzing the whole text.
    """
    spaced = _spell_out_names(text).encode(errors="replace").translate(_SIGNS_TO_SPACES)
    return " ".join(map(_WORD_TERMS.__getitem__, set(spaced.decode().split())))


@cache
def get_word_pattern() -> re.Pattern[str]:
    """Return the pattern of a word as it is written, with the marks and signs that belong to it."""
    marks = f"[{OPTIONAL_MARKS}{INDIC}]|(?<=[{INDIC}])[{_JOINERS}]"
    return re.compile(rf"(?:[^\W_]+|{marks})+(?:{_PLUS_PLUS}|{_SHARP})?|{_DOT_NET}")


def drop_optional_marks(text: str) -> str:
    """Return a text with its Hebrew and Arabic as they are usually typed, without marks."""
    return re.sub(f"[{ALEFS}]", ALEFS[0], re.sub(f"[{OPTIONAL_MARKS}]", "", text))


def split_camel_case(text: str) -> list[str]:
    """Return the parts of a text's camelCase names: `parse` and `HTTP` for `parseHTTP`."""
    pieces = _CAMEL_TAIL.split(text)  # The text before each tail, then the tail.
    if len(pieces) == 1:
        return []
    names = [
        before[len(before.rstrip(_ALPHANUMERIC)) :] + tail
        for before, tail in zip(pieces[::2], pieces[1::2], strict=False)
    ]
    return list(chain.from_iterable(map(_split_name, dict.fromkeys(names))))


def irregular_forms(term: str) -> list[str]:
    """Return the terms for all forms of an irregular word, or nothing for a regular one."""
    return _build_irregular_table().get(term, [])


def map_forms_to_terms(terms: Collection[str]) -> dict[str, str]:
    """Map each term's irregular forms to that term, and each term to itself."""
    irregular = {form: term for term in terms for form in irregular_forms(term)}
    return irregular | {term: term for term in terms}


def is_unspaced_script(character: str) -> bool:
    """Return whether a character is of a script that is indexed in bigrams, such as Han or Thai."""
    return not character.isascii() and re.match(f"[{_UNSPACED}]", character) is not None


@cache
def filler_terms() -> frozenset[str]:
    """Return the search terms of everyday words, like "please", that say nothing of the subject."""
    return frozenset(split_terms(" ".join(FILLER_WORDS)))


class _WordTerms(dict[str, str]):
    """The terms under which each word is indexed, with spaces between them.

    Nearly every word is known already, and a dict finds it twice as fast as `lru_cache` does.
    """

    def __missing__(self, word: str) -> str:
        if len(self) >= _MAX_KNOWN_WORDS:
            self.clear()
        is_plain = word.isascii() and (word[1:].islower() or word.isdigit())
        terms = " ".join(get_analyzer().analyze(word if is_plain else prepare_for_index(word)))
        self[word] = terms
        return terms


_WORD_TERMS = _WordTerms()


@lru_cache(maxsize=65_536)
def _split_name(name: str) -> tuple[str, ...]:
    """Return the parts of one camelCase name, or nothing if it is too long or looks encoded."""
    if len(name) > _MAX_TERM_BYTES:
        return ()
    parts = _CAMEL_PART.findall(name)
    return tuple(parts) if len(parts) > 1 and len(parts) * _MIN_MEAN_PART_CHARS < len(name) else ()


@cache
def _build_irregular_table() -> dict[str, list[str]]:
    """Map each form of an irregular word to the terms for all of its forms."""
    return {term: forms for forms in map(split_terms, IRREGULAR_FORMS) for term in forms}


def _normalize(text: str, extras: list[str] | None = None) -> str:
    """Rewrite whatever the analyzer would split or match wrongly."""
    return _spell_out_names(_normalize_scripts(text, extras))


def _spell_out_names(text: str) -> str:
    """Turn C++, C#, F# and .NET into `Cplusplus`, `Csharp`, `Fsharp` and `dotnet`."""
    # Most prompts have none of the signs, and then a hook compiles none of the longer patterns.
    if "+" in text and "++" in text:  # One character is found many times faster than two.
        text = re.sub(_PLUS_PLUS, "plusplus ", text)
    if "#" in text:
        text = re.sub(_SHARP, "sharp ", text)
    if "." in text and re.search(r"\.(?:NET|Net|net)", text):
        text = re.sub(_DOT_NET, " dotnet ", text)
    return text


def _normalize_scripts(text: str, extras: list[str] | None) -> str:
    """Stem Russian, drop accents and marks, join Indic words, and split others into bigrams.

    The last character of each unspaced run is appended to `extras`, if given, since every other
    character can be found by the bigram that it starts.
    """
    if text.isascii():
        return text

    def normalize_run(match: re.Match[str]) -> str:
        run = match[0]
        if match.lastgroup == "cyrillic":
            return _stem_russian(run)
        if match.lastgroup == "semitic":
            return drop_optional_marks(run)
        if match.lastgroup == "indic":
            return _join_indic_word(run)
        if match.lastgroup == "unspaced":
            if extras is not None:
                extras.append(run[-1])
            bigrams = (run[start : start + 2] for start in range(max(1, len(run) - 1)))
            return f" {' '.join(bigrams)} "
        greek = unicodedata.normalize("NFD", run.casefold())
        return "".join(letter for letter in greek if not unicodedata.combining(letter))

    text = unicodedata.normalize("NFKC", replace_surrogates(text))
    text = text.replace("İ", "I")  # Its lower case has two parts.
    # Most text that is not ASCII only has dashes, arrows and accents. The big pattern takes
    # milliseconds to compile, which a hook should not spend on those.
    non_ascii = set(text.encode().translate(None, _ASCII_BYTES).decode())
    if any(character >= "\u0386" and character.isalpha() for character in non_ascii):
        return re.sub(_SCRIPT_RUN, normalize_run, text)
    return text


@lru_cache(maxsize=65_536)
def _join_indic_word(word: str) -> str:
    """Return an Indic word in a form that the analyzer keeps as one term.

    Joiners and the dot under a letter (nukta) are dropped, since people often leave them out.
    """
    letters = [
        _VIRAMA_STAND_IN if unicodedata.combining(sign) == _VIRAMA_CLASS else sign
        for sign in unicodedata.normalize("NFD", word)
        if sign not in _JOINERS and unicodedata.combining(sign) != _NUKTA_CLASS
    ]
    # Each takes three bytes, and the analyzer would drop a longer word whole.
    return "".join(letters[: _MAX_TERM_BYTES // 3])


@cache
def _get_russian_stemmer() -> TextAnalyzer:
    """Return tantivy's analyzer that stems one Russian word, building it on first use."""
    return TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.stemmer("russian")).build()


@lru_cache(maxsize=65_536)
def _stem_russian(word: str) -> str:
    """Return the lowercase stem of a Russian word, spelled the same with or without `ё`."""
    return "".join(_get_russian_stemmer().analyze(word.lower().replace("ё", "е")))
