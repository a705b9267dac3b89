"""Collect a session's messages: pair calls with results, and find each turn's answer.

A call is *open* until its result comes, and a reply until it is known whether it ended its turn.
When no message is open the reader is *settled*: its small `ReaderState` is then all that is needed
to carry on from that line in another process.
"""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, Generic, TypeVar

import msgspec

from backstory.agents.fields import parse_timestamp
from backstory.agents.message import (
    CLIENT,
    INTERRUPTION,
    PLAN,
    PROGRAM,
    REFUSAL,
    TYPED,
    Message,
    Role,
)
from backstory.agents.private import PrivateParts, strip_private
from backstory.agents.prompts import (
    ATTENDED,
    HEADLESS,
    Prompt,
    parse_plan,
    parse_prompt,
    reads_like_template,
)
from backstory.agents.responses import (
    Answers,
    RefusalForm,
    make_answer_messages,
    make_refusal_messages,
)
from backstory.agents.wrappers import OPENING_TAG

# How much of a message's text goes into its key.
KEY_TEXT_CHARS = 200
# A program that wants JSON has the agent give it through this tool.
_OUTPUT_TOOL = "StructuredOutput"


class ReaderState(msgspec.Struct, omit_defaults=True):
    """What a reader knows of its transcript. It is stored, so it holds no message text."""

    agent: str = ""
    session: str = ""
    parent: str = ""
    """The session that started this one as a subagent."""
    subagent: str = ""
    forked_from: str = ""
    first_cwd: str = ""
    cwd: str = ""
    remote: str = ""
    branch: str = ""
    started: int = 0
    time: int = 0
    has_entries: bool = False
    strange_lines: int = 0
    """How many records of an unknown type looked like conversation since the last message."""
    attendance: str = ""
    """`ATTENDED` or `HEADLESS`, if the transcript says how the client was run."""
    is_program_turn: bool = False
    private_parts: int = 0
    """How many `<private>` parts the person has typed."""


StateT = TypeVar("StateT", bound=ReaderState)


class MessageRecorder(Generic[StateT]):
    """Collects the messages and the title of one session as a reader reports them."""

    def __init__(self, state: StateT, modified: int) -> None:
        self.state = state
        self.title = ""
        self.has_user_title = False
        self._default_time = modified  # For messages that have no time of their own.
        self._messages: list[Message] = []
        self._open_calls: dict[str, range] = {}  # Call id -> indexes of the call's messages.
        self._open_reply: int | None = None  # The index of a reply that may be the final answer.
        self._questions: dict[str, object] = {}  # Call id -> arguments of an open call that asks.
        # The index of a prompt that reads like a program's, until the turn shows whether it is.
        self._doubtful_prompt: int | None = None
        # The index of a headless run's first prompt, which is a program's if nothing more is asked.
        self._lone_prompt: int | None = None
        self._private = PrivateParts()

    @property
    def is_settled(self) -> bool:
        """Whether no call awaits its result, and no reply or prompt is yet to be judged."""
        return not self._open_calls and (
            self._open_reply is None and self._doubtful_prompt is None and self._lone_prompt is None
        )

    def take_messages(self) -> list[Message]:
        """Remove and return the messages read so far, closing any that are open."""
        if not self.is_settled:
            self.settle()
        messages, self._messages = self._messages, []
        return (
            list(map(self._private.hide_in_message, messages)) if self._private.parts else messages
        )

    def settle(self) -> None:
        """Stop waiting for whatever is open, since no more lines will be read first."""
        self.end_turn()
        if self._lone_prompt is not None:
            self._give_turn_to_program(self._lone_prompt)

    def set_context(
        self, timestamp: object, cwd: str | None = None, branch: str | None = None
    ) -> None:
        """Set the time, folder and branch of the messages that follow. Empty values are ignored."""
        state = self.state
        if time := parse_timestamp(timestamp):
            state.time = time
            state.started = state.started or time
        if cwd:
            state.cwd = cwd
            state.first_cwd = state.first_cwd or cwd
        if branch:
            state.branch = self._private.hide(branch) if state.private_parts else branch

    def add_text(
        self,
        role: Role,
        text: str,
        identity: str = "",
        *,
        final: bool | None = False,
        subagent: str = "",
    ) -> None:
        """Add a prompt or a reply, unless it is blank. A subagent's prompt becomes a task.

        With `final=None`, what comes next decides whether the reply ended the turn.
        """
        text = text.strip()
        if not text:
            return
        if subagent or self.state.subagent:
            final = False
            if role == "user":
                role = "task"
        elif role == "user":
            self.add_prompt(text, identity)
            return
        elif role == "assistant":
            self._close_reply(final=False)
        if final is None:
            self._open_reply = len(self._messages)
        message = Message(role, text, final=bool(final), subagent=subagent)
        key = self._make_key(message, identity)
        if role == "task":
            self.note_private(text)
            origin = "" if subagent or self.state.subagent else CLIENT
            message = message._replace(text=strip_private(text), origin=origin)
        self._append_with_key(message, key)

    def add_prompt(
        self,
        text: str,
        identity: str = "",
        *,
        origin: str = "",
        occasion: str = "",
        words: str = "",
    ) -> None:
        """Add a text in the user's role, as whatever it turns out to be.

        Give an `origin` if the transcript's structure tells it. Otherwise the text decides. Give
        the person's `words` if they are only a part of the text.
        """
        state = self.state
        if state.subagent:
            self.add_text("user", text, identity)
            return
        text = text.strip()
        self.note_private(text)
        attendance = ATTENDED if occasion else state.attendance
        prompt = parse_prompt(words or text, state.cwd, attendance)
        if not prompt.text:
            return
        if origin == PLAN and prompt.origin != PLAN:
            prompt = parse_plan(prompt.text)._replace(attached=prompt.attached)
        if state.is_program_turn and attendance == HEADLESS and prompt.origin == TYPED:
            prompt = prompt._replace(origin=PROGRAM)  # The same program goes on.
        prompt = prompt._replace(origin=origin or prompt.origin)
        self._close_reply(final=True)
        state.is_program_turn = prompt.origin == PROGRAM
        self._doubtful_prompt = len(self._messages) if state.is_program_turn else None
        is_first_headless = attendance == HEADLESS and not state.has_entries
        is_lone = is_first_headless and reads_like_template(prompt)
        self._lone_prompt = len(self._messages) if is_lone else None
        # Keyed by the text as it was logged, so that better rules leave the key as it is.
        key = self._make_key(Message("user", text), identity)
        message, *feedback = make_prompt_messages(prompt, occasion)
        self._append_with_key(message, key)
        self._append_responses(key, feedback)

    def add_refusal(self, call_id: str, words: str = "") -> None:
        """Close an open call as one that the person refused, and add what they typed about it."""
        call = self.pending_call(call_id)
        for index in self._open_calls.pop(call_id, range(0)):
            self._messages[index] = self._messages[index]._replace(failed=True, occasion=REFUSAL)
        self.note_private(words)
        self._append_call_responses(call, call_id, make_refusal_messages(words))

    def add_if_refusal(self, call_id: str, error: str, form: RefusalForm) -> bool:
        """Close an open call as refused if its error says so, and return whether it does."""
        words = form.parse(self.pending_call(call_id), error)
        if words is not None:
            self.add_refusal(call_id, words)
        return words is not None

    def expect_answers(self, call_id: str, arguments: object) -> None:
        """Keep the arguments of a call that asks the person, for `take_questions`."""
        self._questions[call_id] = arguments

    def take_questions(self, call_id: str) -> object:
        """Return the arguments of the open call with this id if it asks the person, or None."""
        return self._questions.pop(call_id, None)

    def add_answers(self, call_id: str, answers: Answers) -> None:
        """Close an open call that asked the person, and add each question with their answer."""
        call = self.pending_call(call_id)
        self.add_result(call_id, "")
        self._append_call_responses(call, call_id, self._make_answers(answers))

    def add_answering_prompt(self, text: str, answers: Answers, identity: str = "") -> None:
        """Add the answers that a client logged as a prompt with this text."""
        self._close_reply(final=False)
        key = self._make_key(Message("user", text.strip()), identity)
        if messages := self._make_answers(answers):
            self._append_with_key(messages[0], key)
            self._append_responses(key, messages[1:])

    def note_private(self, text: str) -> None:
        """Hide the private parts of what a person typed from all that follows, and the title."""
        self._private.collect(text)
        if len(self._private.parts) > self.state.private_parts:
            self.state.private_parts = len(self._private.parts)
            self.title = self._private.hide(self.title) if self.has_user_title else ""
            self.state.branch = self._private.hide(self.state.branch)

    def add_interruption(self, identity: str = "") -> None:
        """End the turn with no answer, and note that the person stopped it."""
        self.end_turn(answered=False)
        if self.state.has_entries and not self.state.subagent:
            notice = Message("notice", "Interrupted.", origin=CLIENT, occasion=INTERRUPTION)
            self._append(notice, identity)

    def add_call(
        self, call_id: str | None, messages: Sequence[Message], identity: str = ""
    ) -> None:
        """Add a tool call's messages. They stay open for `add_result`, unless `call_id` is None."""
        self._close_reply(final=False)
        if messages and messages[0].tool != _OUTPUT_TOOL:
            self._lone_prompt = None
            if self._doubtful_prompt is not None:
                self._give_turn_to_person(self._doubtful_prompt)
        start = len(self._messages)
        for number, message in enumerate(messages):
            if message.tool == "user":
                self.note_private(message.text)
            self._append(message, f"{identity}/{number}" if identity else "")
        if call_id is not None and messages:
            self._open_calls[call_id] = range(start, len(self._messages))

    def pending_call(self, call_id: str) -> Message | None:
        """Return the last message of the open call with this id, if there is such a call."""
        indexes = self._open_calls.get(call_id)
        return self._messages[indexes[-1]] if indexes else None

    def update_call(self, call_id: str, **changes: Any) -> None:
        """Change fields of the last message of an open call, leaving the call open."""
        if indexes := self._open_calls.get(call_id):
            self._messages[indexes[-1]] = self._messages[indexes[-1]]._replace(**changes)

    def add_result(
        self, call_id: str, output: str, *, exit_code: int | None = None, failed: bool = False
    ) -> None:
        """Close an open call with its result. The output of a read or an edit is not kept."""
        failed = failed or bool(exit_code)
        indexes = self._open_calls.pop(call_id, range(0))
        for index in indexes:
            message = self._messages[index]
            if message.role == "command":
                duration = max(0, self.state.time - message.time)
                message = message._replace(
                    output=output, exit_code=exit_code, failed=failed, duration=duration
                )
            elif message.role == "tool":
                if "</private>" in output:  # Perhaps the person's, in a form that is not known.
                    output = strip_private(output)
                message = message._replace(output=output, failed=failed)
            # If the call ends in a command, the failure may be the command's and not the edit's.
            elif failed and self._messages[indexes[-1]].role != "command":
                message = message._replace(failed=True)
            self._messages[index] = message

    def end_turn(self, *, answered: bool = True) -> None:
        """Stop waiting for results, and mark an open reply as the final answer if `answered`."""
        self._close_reply(final=answered)
        self._open_calls.clear()
        self._questions.clear()
        self._doubtful_prompt = None

    def set_title(self, title: str | None, *, by_user: bool = False) -> None:
        """Set the session's title. A generated title never replaces one that a person chose.

        Nor is it taken after `<private>` text, which it may sum up, or if it is a wrapper's start.
        """
        if not title:
            return
        is_unfit = self.has_user_title or self.state.private_parts or _is_wrapper_start(title)
        if by_user or not is_unfit:
            self.title = self._private.hide(strip_private(title))
            self.has_user_title = by_user

    def _give_turn_to_person(self, start: int) -> None:
        """Undo the guess that a program wrote a prompt. Those want an answer, and no work done."""
        self._messages[start:] = [message._replace(origin="") for message in self._messages[start:]]
        self._messages[start] = self._messages[start]._replace(role="user")
        self._doubtful_prompt = None
        self.state.is_program_turn = False

    def _give_turn_to_program(self, start: int) -> None:
        """Mark a session's only turn as a program's, which used the model as a function."""
        turn = [message._replace(origin=PROGRAM) for message in self._messages[start:]]
        self._messages[start:] = [turn[0]._replace(role="task"), *turn[1:]]
        self._lone_prompt = None

    def _make_answers(self, answers: Answers) -> list[Message]:
        """Return the messages for a person's answers, noting their private parts."""
        for _, answer in answers:
            self.note_private(answer)
        return make_answer_messages(answers)

    def _close_reply(self, *, final: bool) -> None:
        """Record whether the open reply, if there is one, was the turn's final answer."""
        if self._open_reply is not None:
            reply = self._messages[self._open_reply]
            self._messages[self._open_reply] = reply._replace(final=final)
            self._open_reply = None

    def _append(self, message: Message, identity: str) -> None:
        """Store a message under the key that its identity and its text give."""
        self._append_with_key(message, self._make_key(message, identity))

    def _append_call_responses(
        self, call: Message | None, call_id: str, responses: Sequence[Message]
    ) -> None:
        """Store what the person said in response to a call, in the thread of that call."""
        if call:
            responses = [message._replace(subagent=call.subagent) for message in responses]
        self._append_responses(call.key if call else hash64(call_id), responses)

    def _append_responses(self, key: int, responses: Sequence[Message]) -> None:
        """Store what the person said in response to the message that has this key."""
        for number, message in enumerate(responses):
            self.state.is_program_turn = False
            self._append_with_key(message, make_response_key(key, number))

    def _append_with_key(self, message: Message, key: int) -> None:
        """Store a message, filling in the current time, folder, branch and subagent."""
        state = self.state
        state.has_entries = True
        state.strange_lines = 0
        if state.is_program_turn:
            message = message._replace(origin=PROGRAM)
        time = state.time or self._default_time
        cwd = message.cwd or state.cwd
        subagent = message.subagent or state.subagent
        self._messages.append(message.with_context(time, key, cwd, state.branch, subagent))

    def _make_key(self, message: Message, identity: str) -> int:
        """Hash the identity and the start of the text, so that copies of a message share a key."""
        return hash64(identity, message.text[:KEY_TEXT_CHARS])


def hash64(*parts: str) -> int:
    """Return a 64-bit hash of the parts that fits a SQLite integer."""
    data = "\0".join(parts).encode(errors="replace")
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def make_response_key(key: int, number: int) -> int:
    """Return the key of the person's nth response to the call or the plan that has this key."""
    return hash64(str(key), "response", str(number))


def make_prompt_messages(prompt: Prompt, occasion: str = "") -> list[Message]:
    """Return the message for a prompt, and one for what the person said of a plan, if anything."""
    if prompt.origin == TYPED:
        return [Message("user", prompt.text, output=prompt.attached, occasion=occasion)]
    task = Message("task", prompt.text, output=prompt.attached, origin=prompt.origin)
    return [task, *make_answer_messages([("Any feedback on this plan?", prompt.feedback)])]


def _is_wrapper_start(title: str) -> bool:
    """Return whether a title is only the start of a prompt that opens with a client's element."""
    tag = re.match(OPENING_TAG, title)
    return tag is not None and re.search(r"[_-]", tag[1]) is not None
