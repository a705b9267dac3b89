"""Take off what a client or a launcher wrapped around a prompt, and leave what a person pasted.

No list of wrappers can be complete, so an element is judged by its name, its layout and its voice.
"""

import re

OPENING_TAG = r"<([A-Za-z][\w:.-]{0,60})( [^<>\n]{0,500})?>"

_MAX_WRAPPERS = 50
_MAX_SCANNED_CHARS = 4_000
_MIN_PROSE_WORDS = 4

_CLOSING_TAG = r"</([A-Za-z][\w:.-]{0,60})>\Z"
_TYPED_TAG = r"(?i)(?:user|human)[_-]?(?:query|request|message|input|prompt)"
# These match the words of an element's name, in lower case with spaces between them.
_CLIENT_NAME = r"system (?:reminder|instructions?|prompt|context)|environment (?:context|details)"
_MACHINE_WORD = (
    r"\b(?:system|reminders?|notice|notification|preamble|metadata|environment|workspace|launcher"
    r"|attachments?|attached|ide)\b"
)
# People who set out a prompt in tags use these too.
_MACHINE_ENDING = r". (?:context|instructions?|info|state|hook|rules|memory)$"
_PERSON_WORD = (
    r"\b(?:\w*(?:log|trace)|traceback|(?:std)?(?:err|out)|error|output|code|example|diff|data"
    r"|snippet|spec|test|bug|issue|ticket|review|comment|pasted?|quote|text|doc|document|result"
    r"|response|request|question|task|plan|feedback|criteria|behaviou?r|step|requirement|goal"
    r"|constraint|story|e?mail|thread)s?\b"
)
_MARKUP_ATTRIBUTE = r"\s(?:class\w*|style|slot|xmlns|on[A-Z]\w*|[:@#*(\[]|v-)|=\{"
_ADDRESSES_AGENT = r"(?i)\b(?:the user\b|you are (?:an?|working|running|in)\b)"
_FIRST_PERSON = r"\b(?:I|[Mm]y|[Ww]e|[Oo]ur)\b"
_REQUEST_HEADING = r"(?im)^#+ (?:my|user(?:'s)?) (?:request|message|prompt|query)(?: for \w+)?:? *$"
_REQUEST_LABEL = r"(?im)^(?:the )?user(?:'s)? (?:request|prompt|query):"
_BRACKETED_NOTE = r"(?i)(?:\[(?:system\b|context:|note from|launcher\b)[^\]\n]*\][ \t]*\n\s*)+"
_BRACKETED_BLOCK = r"(?is)\[((?:system|launcher)[\w -]{0,30})\].{0,4000}?\[/\1\]"
# A preamble without tags tells the agent where it is, speaks of the person, and is ruled off.
_PREAMBLE_OPENING = r"(?i)You are (?:running|working|operating) (?:in|inside|within) "
_PREAMBLE_END = r"(?im)^(?:-{3,}|={3,}|#+ task:?) *\r?\n"
# Chinese and Japanese have no spaces, and about two characters to a word.
_WORD = r"[\u3040-\u9fff]{2}|[^\s\u3040-\u9fff]+"


def unwrap_prompt(text: str, *, is_attended: bool = False) -> tuple[str, str]:
    """Split a prompt into the words in its middle, and the wrappers before and after them.

    If a person sat at the client itself, only what is plainly a program's comes off.
    """
    before: list[str] = []
    after: list[str] = []
    for _ in range(_MAX_WRAPPERS):
        if opening := _find_leading_wrapper(text, is_attended=is_attended):
            before.append(text[:opening])
            text = text[opening:].lstrip()
        elif (closing := _find_trailing_wrapper(text, is_attended=is_attended)) is not None:
            after.insert(0, text[closing:])
            text = text[:closing].rstrip()
        else:
            break
    tag = re.match(OPENING_TAG, text) if text.startswith("<") else None
    if tag and re.fullmatch(_TYPED_TAG, tag[1]) and text.endswith(f"</{tag[1]}>"):
        text = text[tag.end() : text.rindex("</")].strip()
    elif heading := _find_request_heading(text):
        before.append(text[: heading.start()].strip())
        text = text[heading.end() :].strip()
    return text, "\n".join([*before, *after]).strip()


def _find_request_heading(text: str) -> re.Match[str] | None:
    """Find a line such as `## My request:`, with a program's preamble before it and words after."""
    if "\n" not in text:
        return None
    if heading := re.search(_REQUEST_HEADING, text):
        is_preamble = text[0] in "#<" or re.search(_ADDRESSES_AGENT, text[: heading.start()])
    elif heading := re.search(_REQUEST_LABEL, text):  # Logs and bug reports have such lines too.
        is_preamble = re.search(r"(?i)\byou(?: are|r)\b", text[: heading.start()])
    else:
        return None
    return heading if is_preamble and heading.end() < len(text) else None


def _find_leading_wrapper(text: str, *, is_attended: bool) -> int:
    """Return where the wrapper that opens a text ends, or 0 if none opens it."""
    if text.startswith("["):
        note = re.match(_BRACKETED_BLOCK, text) or re.match(_BRACKETED_NOTE, text)
        return note.end() if note else 0
    if text.startswith("You are") and not is_attended and re.match(_PREAMBLE_OPENING, text):
        end = re.search(_PREAMBLE_END, text[:_MAX_SCANNED_CHARS])
        return end.end() if end and "the user" in text[: end.start()].lower() else 0
    return _find_wrapper_end(text, is_attended=is_attended) if text.startswith("<") else 0


def _find_trailing_wrapper(text: str, *, is_attended: bool) -> int | None:
    """Return where the wrapper that closes a text starts, if one does, on a line of its own."""
    if not (text.endswith(">") and (closing := re.search(_CLOSING_TAG, text[-70:]))):
        return None
    start = max(text.rfind(f"\n<{closing[1]}>"), text.rfind(f"\n<{closing[1]} "))
    if start < 0 or text[:start].rstrip().endswith(":"):  # After a colon comes what is pasted.
        return None
    element = text[start + 1 :]
    return start if _find_wrapper_end(element, is_attended=is_attended) == len(element) else None


def _find_wrapper_end(text: str, *, is_attended: bool) -> int:
    """Return where the element that opens a text ends if a program added it, or else 0."""
    tag = re.match(OPENING_TAG, text)
    if not tag:
        return 0
    closing = f"</{tag[1]}>"
    content_end = text.find(closing, tag.end())
    if content_end < 0:
        return 0
    end = content_end + len(closing)
    content = text[tag.end() : content_end][:_MAX_SCANNED_CHARS]
    ends_line = text[end : end + 1] in ("", "\r", "\n", "<")
    is_wrapper = _is_wrapper(
        tag[1], tag[2] or "", content, ends_line=ends_line, is_attended=is_attended
    )
    return end if is_wrapper else 0


def _is_wrapper(
    name: str, attributes: str, content: str, *, ends_line: bool, is_attended: bool
) -> bool:
    """Return whether an element was added by a program, and not typed or pasted by the person."""
    words = re.sub(r"[_-]", " ", name.lower())
    if re.fullmatch(_CLIENT_NAME, words):
        return True
    is_component = re.match(r"[A-Z][a-z]", name) or "." in name or ":" in name
    if is_component or re.fullmatch(_TYPED_TAG, name) or re.search(_MARKUP_ATTRIBUTE, attributes):
        return False
    is_compound = " " in words
    addresses_agent = re.search(_ADDRESSES_AGENT, content) is not None
    has_machine_word = re.search(_MACHINE_WORD, words) is not None
    is_machine_name = has_machine_word or re.search(_MACHINE_ENDING, words) is not None
    if is_machine_name and addresses_agent:
        return True
    if is_attended and not has_machine_word:
        return False
    if re.search(_PERSON_WORD, words) or re.search(_FIRST_PERSON, content) or not ends_line:
        return False
    if is_machine_name and is_compound:
        return True
    # Markup that is copied from a file has elements inside it, or is indented.
    is_markup = "</" in content or re.match(r"\r?\n[ \t]", content) is not None
    if is_markup or len(re.findall(_WORD, content)) < _MIN_PROSE_WORDS:
        return False
    is_block = content.startswith(("\n", "\r\n")) or "_" in name
    return is_machine_name or (is_block and is_compound) or (addresses_agent and len(name) > 4)
