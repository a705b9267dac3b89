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
    if purpose.is_only_proposal and not _may_meet_objection(event):
        raise Declined("nothing like the request was rejected or decided otherwise")
    from backstory.context.recall_lookup import look_up

    yield from look_up(event, purpose)


def _may_meet_objection(event: Event) -> bool:
    """Return whether the prompt may be about something that was rejected, chosen or decided."""
    from backstory.lessons.contested import may_be_contested, split_into_subjects
    from backstory.lessons.store import read_contested_subjects

    checkouts = event.history.projects.checkouts
    ids = event.checkout_ids if event.settings.recall_scope == "project" else checkouts
    projects = {checkouts[id][1] for id in ids}
    subjects = read_contested_subjects(event.environment, event.settings, projects)
    if subjects is None:
        return True
    for decision in event.decisions:
        subjects += split_into_subjects(f"{decision.title} {decision.text}")
    return may_be_contested(event.prompt, subjects)
