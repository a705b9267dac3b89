"""When a prompt reads as a standing rule, ask the agent, who knows the conversation, to judge."""

from collections.abc import Iterator

from backstory.context.sources import Candidate, Event
from backstory.lessons.rules import languages

REMINDER = (
    "From Backstory, about this prompt: if it sets a rule for later sessions too, save that with "
    "the `fact` tool (scope project) or `backstory remember 'RULE' --scope project`."
)
# A prompt with none of these is not parsed at all.
_SIGNS = (
    "always|never|ever|now on|here on|forward|henceforth|future|next time|every time|each time"
    "|whenever|told you|keep telling|many times|you keep|in mind|rule|stop|we only|we use"
    "|a habit|before every|after every|before each|after each"
    f"|{languages.FROM_NOW_ON}|{languages.ALWAYS_OR_NEVER}|{languages.UNSPACED_CUES}"
)
_MAX_SCANNED_CHARS = 6_000


def offer_save_reminder(event: Event) -> Iterator[Candidate]:
    """Yield the reminder if the person has typed a standing correction. A session gets it once."""
    if not (signs := _find_signs(event.prompt[:_MAX_SCANNED_CHARS].lower())):
        return
    from backstory.lessons.rules.statements import reads_as_standing_correction

    if reads_as_standing_correction(event.prompt):
        yield Candidate(f"{event.agent}:{event.session}", REMINDER, matched=signs, key="save-")


def _find_signs(text: str) -> list[str]:
    """Return the signs of a rule that a text has. Where words have spaces, they must be whole."""
    words = " ".join(word.strip('.,:;!?*"()') for word in text.replace("’", "'").split())
    signs = _SIGNS.split("|")
    return [sign for sign in signs if (sign if sign[0] > "\u3000" else f" {sign} ") in f" {words} "]
