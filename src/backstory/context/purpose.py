"""Tell from a prompt's wording what it is doing, and so whether the past could matter to it.

Most prompts give no reason to look. This runs on every one, so it needs no index and no stemmer.
"""

import re
from typing import NamedTuple

from backstory.context import cues

_MAX_SCANNED_CHARS = 8_000
# Longer prose is mostly pasted, such as a review, and the person's own words are at its ends.
_MAX_TYPED_CHARS = 900
_MAX_END_CHARS = 300
_MAX_CHORE_CHARS = 60
_MIN_REQUEST_SUBSTANCE = 2
_ERROR_LINE = (
    r"(?m)^\W*(?:\w*(?:[Ee]rror|Exception)|fatal|panic)[:\[]"
    r"|\b(?:ERROR|FATAL)\b|level=(?:error|fatal)"
)


class Purpose(NamedTuple):
    """What a prompt is doing. Each field has the words that show it, or is empty."""

    continues: str = ""
    other_session: str = ""
    """It points at the past, and plainly not at this conversation."""
    past: str = ""
    problem: str = ""
    question: str = ""
    proposal: str = ""
    has_error: bool = False
    """It has a pasted error."""
    is_paste: bool = False
    """Most of it is pasted, and its words say little of what the person wants."""
    is_recent: bool = False
    """The past that it points at is the last few days."""
    phrases: tuple[str, ...] = ()
    """The cues that are not English and ask for something. They are no part of its subject."""

    @property
    def has_reason(self) -> bool:
        """Whether the history is worth looking at."""
        return any((self.continues, self.past, self.problem, self.question, self.proposal))

    @property
    def is_only_proposal(self) -> bool:
        """Whether it proposes something, and gives no other reason."""
        return bool(self.proposal) and not self._replace(proposal="").has_reason


def read_purpose(prompt: str, *, opens_session: bool) -> Purpose:
    """Return what a typed prompt is doing.

    Whatever `opens_session` and is no chore sets out new work, so it is a proposal in any wording.
    """
    # A slash command, as opposed to a path. Only its arguments are the person's words.
    if command := prompt[:1] == "/" and re.match(r"/[\w:-]+(?:\s|$)", prompt):
        prompt = prompt[command.end() :]
    words = _extract_own_words(prompt)
    if "review" in words and re.search(cues.CHORE, words[:_MAX_CHORE_CHARS]):
        return Purpose()
    spaced = " " + " ".join(re.findall(r"[\w']+", words)) + " "
    phrases: list[str] = []

    def find(signs: cues.Cues) -> str:
        for needed, pattern in signs.english.items():
            if any(word in words for word in needed.split()) and (
                match := re.search(pattern, words)
            ):
                return match[0].strip(".!?,;: ")
        phrase = _find_phrase(signs.phrases, spaced)
        if phrase and signs is not cues.PROBLEM:
            phrases.append(phrase)
        return phrase

    other_session = find(cues.OTHER_SESSION)
    past = other_session or find(cues.PAST)
    news = find(cues.DONE_EARLIER) if opens_session and not past else ""
    past = past or news
    if (
        past and re.search(r"#\d", words) and not other_session
    ):  # It can be looked up by its number.
        past = ""
    start = prompt[:_MAX_SCANNED_CHARS]
    may_have_error = any(word in start.lower() for word in ("error", "exception", "fatal", "panic"))
    error = may_have_error and re.search(_ERROR_LINE, start)
    is_paste = len(prompt) > _MAX_TYPED_CHARS or any(
        sign in f"\n{start}" for sign in ("\n$ ", "\n❯ ")
    )
    proposal = "a first request" if opens_session and not command else find(cues.PROPOSAL)
    return Purpose(
        continues=find(cues.CONTINUE),
        other_session=other_session,
        past=past,
        problem=find(cues.PROBLEM) or ("a pasted error" if error else ""),
        question=find(cues.QUESTION),
        proposal=proposal if proposal and not (error or is_paste) and _is_request(words) else "",
        has_error=bool(error),
        is_paste=is_paste,
        is_recent=bool(news) or any(word in past for word in cues.RECENT_WORDS),
        phrases=tuple(phrases),
    )


def _is_request(words: str) -> bool:
    """Return whether some words ask for more than a chore."""
    from backstory.history.analysis.prose import score_substance

    return score_substance(words) >= _MIN_REQUEST_SUBSTANCE


def _extract_own_words(prompt: str) -> str:
    """Return, in lower case and on one line, the part of a prompt that the person seems to say."""
    lines = [prompt]
    if any(sign in prompt for sign in ("\n", "```", "</")):
        from backstory.history.analysis.prose import extract_prose

        lines = [line for line in extract_prose(prompt) if not line.startswith(">")]
    if sum(map(len, lines)) > _MAX_TYPED_CHARS:
        ends = lines[:1] + lines[1:][-1:]
        lines = [line[:_MAX_END_CHARS] for line in ends if not re.match(r"[-*#\d]", line)]
    words = ". ".join(lines).lower().replace("’", "'")
    return re.sub(
        r'"[^"]*"|`[^`]*`', "x", words
    )  # What is in quotes is a name, or another's words.


def _find_phrase(phrases: str, spaced: str) -> str:
    """Return the first of these phrases that is in a text with spaces around each word, or ""."""
    for phrase in filter(None, map(str.strip, phrases.replace("\n", ",").split(","))):
        is_unspaced = phrase[0] > "\u2e7f"
        needle = phrase if is_unspaced else f" {phrase} ".removesuffix("* ")
        if (start := spaced.find(needle)) >= 0:
            end = start + len(needle) if is_unspaced else spaced.find(" ", start + len(needle) - 1)
            return spaced[start:end].strip()
    return ""
