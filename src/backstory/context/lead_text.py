"""Write a lead: the correction if there was one, the reason, the answer, and where to read on."""

from collections.abc import Iterator, Mapping, Sequence

from backstory.agents.message import ANSWER_MARK, Message
from backstory.agents.registry import AGENT_TITLES
from backstory.context import lead_scores
from backstory.context.excerpts import excerpt_answer, find_best_line
from backstory.context.leads import Lead
from backstory.context.outcomes import Outcome
from backstory.core.terms import split_terms
from backstory.core.text import format_turn_ref, shorten_line, truncate_bytes
from backstory.core.time import from_milliseconds, to_local
from backstory.history.analysis.prose import extract_request
from backstory.history.analysis.reasons import find_reason
from backstory.history.titles import find_plan_heading

_MIN_QUOTATION_BYTES = 60
_MIN_ROOM_BESIDE_POINTERS = 550
_MAX_REASON_BYTES = 360
_MAX_POINTER_BYTES = 190
_MAX_DIAGNOSIS_STEPS = 3
_MAX_FILES_LISTED = 4
_HEADINGS = {
    lead_scores.CONTINUES: "Where that work stopped: ",
    lead_scores.REJECTED: "Something like this was tried, and the person rejected it: ",
    lead_scores.DECIDED: "The person has chosen on this before: ",
}


def format_lead(
    lead: Lead, weights: Mapping[str, float], room: int, notes: Sequence[str] = ()
) -> str:
    """Write up a lead in at most `room` bytes, or return "" if that is too few.

    `weights` are those of the prompt's terms. `notes` are lines on what has happened since.
    """
    outcome = lead.outcome
    head = [_HEADINGS.get(lead.reason, "") + _describe_place(outcome)]
    if lead.choice:
        question, _, choice = lead.choice.text.partition(ANSWER_MARK)
        head += [
            f"Question: {_shorten(question, 300, 400)}",
            f"Chose: {_shorten(choice, 300, 400)}",
        ]
        text = "\n".join([*head, *notes, f"The whole turn: {_format_command(outcome)}"])
        return text if _count_bytes([text]) <= room else ""
    head += _describe_request(outcome)
    if lead.failure and lead.failure[1] not in head[-1]:
        line = lead.failure[1]  # An error's cause is at its end.
        head.append(f"Same error: {line if len(line) <= 140 else '…' + line[-140:]}")
    tail = [*notes, f"The whole turn: {_format_command(outcome)}"]
    # An answer is often just "Done"; the files that it changed say where to look.
    if edited_files := _list_edited_files(outcome.messages):
        tail.insert(0, f"Changed: {edited_files}")
    for pointer in lead.pointers:
        line = _format_pointer(pointer, weights)
        if room - _count_bytes([*head, *tail, line]) >= _MIN_ROOM_BESIDE_POINTERS:
            tail.append(line)
    room -= _count_bytes([*head, "", *tail])
    if room < _MIN_QUOTATION_BYTES:
        return ""
    return "\n".join([*head, *_quote_outcome(lead, weights, room, "\n".join(head)), *tail])


def _describe_place(outcome: Outcome) -> str:
    """Return the day, the agent, the project and the branch of a turn."""
    session, last = outcome.session, outcome.messages[-1]
    agent = AGENT_TITLES.get(session.agent, session.agent)
    branch = f", branch {last.branch}" if last.branch else ""
    return _shorten(f"{_format_day(last)}, {agent}, project {session.project}{branch}", 140, 200)


def _describe_request(outcome: Outcome) -> Iterator[str]:
    """Yield the lines on what was asked. If the result was overruled, they begin with that."""
    prompt = outcome.turn.messages[0]
    heading = find_plan_heading(prompt)
    request = heading or prompt.text
    if outcome.corrections:
        for correction in [*outcome.corrections[1:][-1:], outcome.corrections[0]]:
            words = _shorten(_drop_pastes(correction.words), 260, 260)
            yield f"Correction: {words or 'The changes were undone.'}"
        yield f"That overruled the result of: {_shorten(_drop_pastes(request), 140, 140)}"
        return
    label = "Asked" if prompt.role == "user" else "Plan" if heading else "Sent"
    yield f"{label}: {_shorten(_drop_pastes(request), 160, 220)}"
    if outcome.is_follow_up:
        yield f"Then: {_shorten(_drop_pastes(outcome.messages[0].text), 100, 100)}"


def _quote_outcome(lead: Lead, weights: Mapping[str, float], room: int, told: str) -> list[str]:
    """Return the lines with a turn's reason and its answer, less what has been `told` above."""
    outcome = lead.outcome
    messages = outcome.messages
    if outcome.is_follow_up:
        messages = [*outcome.turn.messages, *messages]
    if lead.reason == lead_scores.SOLVED:  # A person's report gives the symptom, and not the cause.
        messages = [message for message in messages if message.role != "user"]
    said = [message for message in outcome.messages if message.role == "assistant"]
    last_words = outcome.answer or (said[-1] if said else None)
    label = "Answer: " if outcome.answer else "Last said, with the turn unfinished: "

    def quote(size: int) -> list[str]:
        size -= len(label)
        if not last_words or size < _MIN_QUOTATION_BYTES // 2:
            return []
        return [label + excerpt_answer(last_words.text, weights, size)]

    whole = quote(room)
    reason = None if lead.reason == lead_scores.CONTINUES else find_reason(messages, weights)
    passage = (
        reason.text if reason and (reason.coverage or lead.reason == lead_scores.SOLVED) else ""
    )
    if lead.failure and lead.failure[0] and not outcome.corrections:
        passage = _find_diagnosis(outcome.turn.messages[lead.failure[0] :], weights)
    if _has_most_of("\n".join([told, *whole]), passage):
        return whole
    name = "Cause" if lead.reason == lead_scores.SOLVED else "Reason"
    line = truncate_bytes(f"{name}: {passage}", min(_MAX_REASON_BYTES, room * 3 // 5))
    return [line, *quote(room - _count_bytes([line, ""]))]


def _find_diagnosis(messages: Sequence[Message], weights: Mapping[str, float]) -> str:
    """Return what the agent made of a command's failure, given the messages from there on."""
    said = [message for message in messages if message.role == "assistant"][:_MAX_DIAGNOSIS_STEPS]
    reason = find_reason(said, weights)
    return reason.text if reason else " ".join("".join(m.text for m in said[:1]).split())


def _format_pointer(outcome: Outcome, weights: Mapping[str, float]) -> str:
    """Return one line on a turn: its correction, or else its line with most of the prompt."""
    if outcome.corrections:
        text = f"Overruled: {outcome.corrections[0].words or 'its changes were undone'}"
    else:
        text = find_best_line((outcome.answer or outcome.messages[0]).text, weights)
    summary = _shorten(text, _MAX_POINTER_BYTES, _MAX_POINTER_BYTES)
    return f"Also {_format_day(outcome.messages[-1])}: {summary} ({_format_command(outcome)})"


def _format_command(outcome: Outcome) -> str:
    """Return the command that shows the turn which stands."""
    ref = truncate_bytes(outcome.session.ref, 120)
    return f"backstory show {format_turn_ref(ref, outcome.number)}"


def _format_day(message: Message) -> str:
    """Return the local date of a message."""
    return str(to_local(from_milliseconds(message.time)).date())


def _drop_pastes(prompt: str) -> str:
    """Return a prompt without its code, commands and logs, unless that leaves nothing."""
    return prompt if "\n" not in prompt else extract_request(prompt)[0]


def _has_most_of(text: str, passage: str) -> bool:
    """Return whether a text has four in five of a passage's terms."""
    terms = set(split_terms(passage))
    return 5 * len(terms.intersection(split_terms(text))) >= 4 * len(terms)


def _list_edited_files(turn: Sequence[Message]) -> str:
    """Return the first few files that a turn edited, separated by commas."""
    edits = [edit for edit in turn if edit.role == "edit" and not edit.failed and edit.text]
    paths = list(dict.fromkeys(_make_relative(edit.text, edit.cwd) for edit in edits))
    paths = [
        path for path in paths if not path.startswith("/")
    ] or paths  # Not a plan's scratch file.
    listed = _shorten(", ".join(paths[:_MAX_FILES_LISTED]), 200, 200)
    omitted = len(paths) - _MAX_FILES_LISTED
    return f"{listed} and {omitted} more" if omitted > 0 else listed


def _make_relative(path: str, cwd: str) -> str:
    """Return the path relative to `cwd` if it is below it, or else unchanged."""
    return path[len(cwd) + 1 :] if cwd and path.startswith((f"{cwd}/", f"{cwd}\\")) else path


def _shorten(text: str, max_chars: int, max_bytes: int) -> str:
    """Return the text as one line, within both limits."""
    return truncate_bytes(shorten_line(text, max_chars), max_bytes)


def _count_bytes(lines: Sequence[str]) -> int:
    """Return the size in UTF-8 of the lines, joined by newlines."""
    return len("\n".join(lines).encode())
