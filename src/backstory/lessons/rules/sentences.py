"""Find the sentences that a person typed in a prompt, as opposed to what they pasted or quoted."""

import re
from collections.abc import Iterator

from backstory.core.text import truncate_middle
from backstory.history.analysis.prose import LIST_MARKER, MAX_SCANNED_CHARS, extract_prose

# With more prose than this, or with headings, a prompt is a document that somebody pasted.
_MAX_TYPED_CHARS = 2_000
_PARAGRAPH_BREAK = "¶"
_INDENTED = r"(?m)^(?: {4}|\t)(?![ \t]*[-*•] ).*"
# A quotation, a comment, a diff, a slash command, a line with a program's label, or code.
_NOT_TYPED = (
    r"(?i)[>/#+{}<\[⎿│➜]|\W*(?:npm )?(?:warn\w*|err(?:or)?|hint|help|info|debug|fatal|remote|tip"
    r"|notice|todo|assistant|claude|codex|\w+(?:error|warning|exception))(?::|!|\]| {2})"
    r"|(?-i:(?:npm )?(?:WARN|ERR|INFO|DEBUG)\w* )|\S+:\d+[: ]|.*(?:[{}]|\);| // .*)$"
)
_ANNOUNCES_PASTE = (
    r"(?i)\b(?:errors?|logs?|output|warnings?|message|says?|said|wrote|writes|reads|prints?|got"
    r"|getting|this|here(?:'s| is| are)|translate|summari[sz]e|proofread|review(?:er)?|readme)\b"
    r"[^:.]{0,60}:\\?$"
)
_QUOTED = r"`[^`]*`|\"[^\"]*\"|“[^”]*”|„[^“”]*[“”]|«[^»]*»|「[^」]*」|(?<!\w)'[^']*'(?!\w)"
_SENTENCE = r"(?:\b(?:e\.g|i\.e|etc|vs)\.|[^.!?。！？]|[.!?]++(?=[^\s\\]))+[.!?。！？]*"


def find_typed_lines(prompt: str) -> list[str]:
    """Return the lines of a prompt that the person seems to have written."""
    text = "\n".join(prompt.replace("’", "'").split("```")[::2])
    text = re.sub(_INDENTED, "", truncate_middle(text.strip(), MAX_SCANNED_CHARS - 200))
    lines = extract_prose(re.sub(r"\n\s*\n", f"\n{_PARAGRAPH_BREAK}\n", text))
    is_long = sum(map(len, lines)) > _MAX_TYPED_CHARS
    for number, line in enumerate(lines):
        if re.match(r"#+ ", line):
            lines = lines[:number]
            break
        if line.endswith((":", ":\\")) and re.search(_ANNOUNCES_PASTE, line):
            lines = lines[: number + 1] + _find_words_after_paste(lines[number + 1 :])
            break
    else:
        lines = [lines[0], lines[-1]] if is_long and len(lines) > 1 else lines
    lines = [line.rstrip("\\ ") for line in lines if line != _PARAGRAPH_BREAK]
    return [line for line in lines if line and not re.match(_NOT_TYPED, LIST_MARKER.sub("", line))]


def split_sentences(line: str) -> Iterator[str]:
    """Yield the sentences of a line. A full stop inside quotes or a name ends none."""
    line = LIST_MARKER.sub("", line)
    for match in re.finditer(_SENTENCE, mask_quotes(line)):
        if sentence := " ".join(line[match.start() : match.end()].split()):
            yield sentence


def mask_quotes(text: str) -> str:
    """Return the text at its own length, with `_` for each character in quotes or backticks."""
    return re.sub(_QUOTED, lambda match: "_" * len(match[0]), text)


def _find_words_after_paste(lines: list[str]) -> list[str]:
    """Return the last of the lines that follow "it says:", if it stands apart from the paste."""
    is_apart = len(lines) > 2 and lines[-2] == _PARAGRAPH_BREAK
    return lines[-1:] if is_apart else []
