"""Follow Claude Code's queue of prompts, which is the only record of some typed during a turn.

A queued prompt that waits for the next turn is logged again as a message. One that the running turn
takes in is only removed from the queue, and newer versions then log it as an attachment too.
"""

from backstory.agents.prompts import parse_prompt

# The client runs these itself, between turns.
_COMMAND_MARKS = ("/", "!")


class PromptQueue:
    """The prompts that are queued and have not yet reached the agent."""

    def __init__(self) -> None:
        self.waiting: list[str] = []

    def apply(self, operation: str, text: str, reason: str) -> list[str]:
        """Apply a `queue-operation` record, and return the prompts that the turn took in.

        Older versions do not say which prompt left the queue. A turn takes all that wait.
        """
        text = text.strip()
        if operation == "enqueue":
            is_command = text.startswith(_COMMAND_MARKS) and "/" not in text.split()[0][1:]
            if not is_command and parse_prompt(text).text:
                self.waiting.append(text)
            return []
        if text:
            leaving = [text] if text in self.waiting else []
        else:
            leaving = self.waiting[:1] if operation == "dequeue" else self.waiting[:]
        for prompt in leaving:
            self.waiting.remove(prompt)
        was_taken_in = operation == "remove" and (not reason or "absorbed" in reason)
        return leaving if was_taken_in else []

    def discard(self, text: str) -> None:
        """Forget a waiting prompt that has been logged in another way."""
        if text.strip() in self.waiting:
            self.waiting.remove(text.strip())
