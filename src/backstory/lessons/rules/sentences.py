"""Find the sentences that a person typed in a prompt, as opposed to what they pasted or quoted."""

import re
from collections.abc import Iterator
from functools import lru_cache

from backstory.core.text import truncate_middle
from backstory.history.analysis.prose import LIST_MARKER, MAX_SCANNED_CHARS, extract_prose

# With more prose than this, a prompt is a document that somebody pasted. Markup halves it.
_MAX_TYPED_CHARS = 1_600
# In such a document, a first or last line that is longer than this is part of it.
_MAX_REMARK_CHARS = 300
_PARAGRAPH_BREAK = "¶"
_PASTE = "§"
_INDENTED = r"(?m)^(?: {4}|\t)(?![ \t]*[-*•] ).*"
# A heading, a shell's prompt, a line of a log, of a trace or of code. Each begins a paste.
_MACHINE_LINE = (
    r"(?im)^ *(?:(?:#+|[$❯%➜]|\S+@\S+[$#]|PS \S+>) |[{}⎿│|]|//|[=-]{3}|\[(?!image|pasted|private)"
    r"|\d{2,4}[-/:]\d\d[-/:]\d\d|\w+=\S+ \w+=|\S+:\d+[: ]|traceback |at \S+ \("
    r"|(?:npm )?(?:warn\w*|err(?:or)?|hint|help|info|debug|fatal|remote|notice|assistant|claude"
    r"|codex|high|medium|low|\w+(?:error|warning|exception))[:!\]]"
    r"|(?-i:(?:npm )?(?:WARN|ERR|INFO|DEBUG|FAIL)\w* )"
    r"|.*(?:[{}]|\);|\d%.*| for (?:more )?(?:details|information)\.?)$).*"
)
_ANNOUNCES_PASTE = (
    r"(?i)\b(?:errors?|logs?|output|warnings?|message|says?|said|wrote|writes|reads|prints?|got"
    r"|getting|this|here(?:'s| is| are)|translate|summari[sz]e|proofread|review(?:er)?|readme)\b"
    r"[^:.]{0,60}:$"
)
_SPOKEN = r"(?i)\b(?:i|we|let'?s|please|(?:can|could) you|from now on)\b"
_QUOTED = r"`[^`]*`|\"[^\"]*\"|“[^”]*”|„[^“”]*[“”]|«[^»]*»|「[^」]*」|(?<!\w)'[^']*'(?!\w)"
# A lone "Ever." or "Always." belongs to the sentence before it.
_SENTENCE = (
    r"(?:[^.!?。！？]++|(?<=e\.g|i\.e|etc| vs)\.|[.!?]++(?=[^\s\\])"
    r"|[.!](?= (?i:ever|always)(?:[.!]|$)))+[.!?。！？]*"
)


def find_typed_lines(prompt: str) -> list[str]:
    """Return the lines of a prompt that the person seems to have written.

    A paste has no marked end, so after one only a last line that stands apart counts.
    """
    text = "\n".join(prompt.replace("’", "'").split("```")[::2])
    text = re.sub(_INDENTED, "", truncate_middle(text.strip(), MAX_SCANNED_CHARS // 2))
    is_document = len(text) > _MAX_TYPED_CHARS / (2 if text.count("**") > 2 else 1)
    text = re.sub(r"\n\s*\n", f"\n{_PARAGRAPH_BREAK}\n", re.sub(_MACHINE_LINE, _PASTE, text))
    lines = [line.rstrip("\\ ") for line in extract_prose(text)]
    for number, line in enumerate(lines):
        if (
            is_document
            or line == _PASTE
            or (line.endswith(":") and re.search(_ANNOUNCES_PASTE, line))
        ):
            lines = lines[: number + 1] + _find_closing_remark(lines[number + 1 :])
            break
    # A quotation or a slash command is one line.
    typed = (
        line for line in lines if not line.startswith((_PARAGRAPH_BREAK, _PASTE, ">", "/", "<"))
    )
    return [line for line in typed if line and not (is_document and len(line) > _MAX_REMARK_CHARS)]


def split_sentences(line: str) -> Iterator[str]:
    """Yield the sentences of a line. A full stop inside quotes or a name ends none."""
    line = LIST_MARKER.sub("", line)
    for match in re.finditer(_SENTENCE, mask_quotes(line)):
        if sentence := " ".join(line[match.start() : match.end()].split()):
            yield sentence


@lru_cache(maxsize=8)  # Each reader of a line masks it anew.
def mask_quotes(text: str) -> str:
    """Return the text at its own length, with `_` for each character in quotes or backticks."""
    return re.sub(_QUOTED, lambda match: "_" * len(match[0]), text)


def _find_closing_remark(paste: list[str]) -> list[str]:
    """Return the last line of what follows the start of a paste, if it is apart and is spoken."""
    is_apart = len(paste) > 1 and paste[-2] == _PARAGRAPH_BREAK
    is_spoken = is_apart and (paste[-1][0].islower() or re.search(_SPOKEN, paste[-1]))
    return paste[-1:] if is_spoken else []
