"""Load a session's messages in reading order, in little memory however long the session is."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple, overload

from backstory.agents.message import Message
from backstory.core.errors import NotFound
from backstory.core.time import from_milliseconds
from backstory.history.access import ShownConversation, ShownMessage
from backstory.history.blocks import pack_block, unpack_block
from backstory.history.reader import History

_UNPACKED_BLOCKS = 8


class _Place(NamedTuple):
    """Where a message is in a list of blocks, with what decides its place in the reading order."""

    block: int
    position: int
    turn: int
    time: int
    is_main: bool
    is_final: bool


class PackedMessages(Sequence[ShownMessage]):
    """A session's messages, which stay compressed until they are read.

    They are a copy, so a slow reader keeps nothing open and sees no later change.
    """

    def __init__(self, bodies: list[bytes], places: list[_Place]) -> None:
        self._places = places
        self._unpack = lru_cache(_UNPACKED_BLOCKS)(lambda block: unpack_block(bodies[block]))

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[ShownMessage]:
        return map(self._load, self._places)

    @overload
    def __getitem__(self, index: int) -> ShownMessage: ...

    @overload
    def __getitem__(self, index: slice) -> list[ShownMessage]: ...

    def __getitem__(self, index: int | slice) -> ShownMessage | list[ShownMessage]:
        if isinstance(index, slice):
            return [self._load(place) for place in self._places[index]]
        return self._load(self._places[index])

    def _load(self, place: _Place) -> ShownMessage:
        """Return the message in a place."""
        return _show_message(self._unpack(place.block)[place.position], place.turn)


def load_conversation(history: History, ref: str, turn: int | None) -> ShownConversation:
    """Load a session's messages in reading order, or only those of one turn."""
    row, only_thread = history.resolve_ref(ref)
    session = history.load_sessions([row])[row]
    bodies, places = _read_blocks(history, row, only_thread)
    chosen = [place for place in _sort_by_turn(places) if turn in (None, place.turn)]
    if turn is not None and not chosen:
        last = max((place.turn for place in places), default=0)
        raise NotFound(f"{session.ref} has no turn {turn}. Its last is {last}.")
    return ShownConversation(session, PackedMessages(bodies, chosen))


def _read_blocks(
    history: History, session: int, only_thread: int | None
) -> tuple[list[bytes], list[_Place]]:
    """Return a session's blocks, compressed, and the place of each message that is not empty.

    Subagents' messages come last, numbered by the main thread's turn during which they happened.
    """
    bodies: list[bytes] = []
    numbered: list[_Place] = []
    delegated: list[_Place] = []
    prompts: list[tuple[int, int]] = []
    for block in history.read_blocks(session):
        if only_thread not in (None, block.thread) or not block.messages:
            continue
        for position, message in enumerate(block.messages):
            if not (message.text or message.output or message.tool):
                continue
            is_main = not message.subagent
            place = _Place(len(bodies), position, block.turn, message.time, is_main, message.final)
            if message.subagent and block.turn == 0 and only_thread is None:
                delegated.append(place)
            else:
                numbered.append(place)
                if message.opens_turn:
                    prompts.append((message.time, block.turn))
        bodies.append(pack_block(block.messages).body)  # What is excluded has been blanked.
    prompts.sort()
    times = [time for time, _ in prompts]
    turns = list(accumulate((turn for _, turn in prompts), max, initial=0))
    numbered += (place._replace(turn=turns[bisect_right(times, place.time)]) for place in delegated)
    return bodies, numbered


def _sort_by_turn(places: list[_Place]) -> list[_Place]:
    """Sort messages by turn, with each turn's final answer after the work of its subagents."""
    last_of_turn = {place.turn: place for place in places if place.is_main}
    answers = {place for place in last_of_turn.values() if place.is_final}
    return sorted(places, key=lambda place: (place.turn, place in answers))


def _show_message(message: Message, turn: int) -> ShownMessage:
    """Return an archived message as `show` presents it."""
    return ShownMessage(
        role=message.role,
        text=message.text,
        time=from_milliseconds(message.time),
        turn=turn,
        final=message.final,
        tool=message.tool,
        output=message.output,
        replaced=message.replaced,
        exit_code=message.exit_code,
        failed=message.failed,
        branch=message.branch,
        subagent=message.subagent,
        origin=message.resolve_origin(),
        occasion=message.occasion,
    )
