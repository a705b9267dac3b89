"""The prompt hook's source of leads. Most prompts give no reason for one, and cost little."""

from collections.abc import Iterator

from backstory.context.purpose import read_purpose
from backstory.context.sources import Candidate, Declined, Event


def offer_lead(event: Event) -> Iterator[Candidate]:
    """Yield what the history has to say to the prompt, or raise `Declined` with the reason."""
    is_new = event.fork_chain.get(event.session) is None
    purpose = read_purpose(event.prompt, opens_session=is_new)
    if not purpose.has_reason:
        raise Declined("the prompt gives no reason to look at the past")
    if is_new and event.injections.is_fork(event.session):
        raise Declined("this is a new fork, and what it copied is not known yet")
    from backstory.context.recall_lookup import look_up

    yield from look_up(event, purpose)
