"""What happens on a client's events. Each imports only what it needs: a person is waiting."""

from backstory.base.environment import Environment
from backstory.base.errors import BadInput


def prompt_typed(environment: Environment, agent: str, session: str, cwd: str, text: str) -> str:
    """The history that this prompt is about, or nothing. It never waits for the index."""
    from backstory.base.settings import load_settings
    from backstory.context.recall import Prompt, recall
    from backstory.search.postings import PostingsUnusable

    if not session:
        raise BadInput("The event names no session, so a recall could not be kept from repeating.")
    settings = load_settings(environment.config_file)
    try:
        return recall(environment, settings, Prompt(text, agent, session, cwd))
    except PostingsUnusable:
        turn_ended(environment)
        raise


def session_started(environment: Environment, session: str, *, is_fork: bool) -> None:
    if is_fork:
        from backstory.context.injections import Injections

        Injections(environment).note_fork(session)
    turn_ended(environment)


def turn_ended(environment: Environment) -> None:
    from backstory.actions.job import launch

    launch(environment)
