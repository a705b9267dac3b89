"""Speech that a log holds in pieces, as it was streamed."""

from backstory.agents.store import Conversation


class StreamBuffer:
    """Joins a run of pieces into one message, which has the time and identity of the first."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._pieces: list[str] = []
        self._run: tuple[str, object] = ("", None)
        self._time: object = None
        self._identity = ""

    def add(
        self,
        role: str,
        text: str,
        time: object = None,
        identity: str = "",
        group_key: object = None,
    ) -> None:
        """Another `role` or `run` starts another message."""
        if (role, group_key) != self._run:
            self.flush()
        if not self._pieces:
            self._run, self._time, self._identity = (role, group_key), time, identity
        self._pieces.append(text)

    def flush(self) -> None:
        if text := "".join(self._pieces):
            conversation = self._conversation
            conversation.set_context(self._time)
            say = conversation.add_user if self._run[0] == "user" else conversation.add_assistant
            say(text, self._identity)
        self.discard()

    def discard(self) -> None:
        self._pieces = []
