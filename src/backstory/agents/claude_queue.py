"""Follow Claude Code's queue of prompts, which is the only record of some typed during a turn.

A queued prompt that waits for the next turn is logged again as a message. One that the running turn
takes in is only removed from the queue, and newer versions then log it as an attachment too.
"""

from backstory.agents.prompts import parse_prompt


class PromptQueue:
    """The prompts that are queued and have not yet reached the agent."""

    def __init__(self) -> None:
        self.waiting: list[str] = []
        """In order. A prompt with an image is logged without its text, and is "" here."""

    def apply(self, operation: str, text: str, reason: str) -> list[str]:
        """Apply a `queue-operation` record, and return the prompts that the turn took in.

        Older versions do not say which prompt left the queue. A turn takes all but the commands.
        """
        text = text.strip()
        if operation == "enqueue":
            if not text or parse_prompt(text).text:  # The client's notices wait behind all others.
                self.waiting.append(text)
            return []
        if text:
            leaving = [text] if text in self.waiting else []
        elif operation == "dequeue":
            leaving = self.waiting[:1]
        else:
            leaving = [prompt for prompt in self.waiting if not _is_command(prompt)]
        for prompt in leaving:
            self.waiting.remove(prompt)
        if operation != "remove" or (reason and "absorbed" not in reason):
            return []
        return [prompt for prompt in leaving if prompt and not _is_command(prompt)]

    def discard(self, text: str) -> None:
        """Forget a waiting prompt that has been logged in another way."""
        if text.strip() in self.waiting:
            self.waiting.remove(text.strip())


def _is_command(text: str) -> bool:
    """Return whether the client runs this itself, between turns. A path is no command."""
    return text.startswith(("/", "!")) and "/" not in text.split(maxsplit=1)[0][1:]
