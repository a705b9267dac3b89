"""Note the files that a fact or a decision names, and say when they have changed."""

from backstory.actions.standpoint import RequestContext
from backstory.base.errors import BackstoryError
from backstory.projects import citing


def cite_project_files(at: RequestContext, project: str | None, text: str) -> str:
    """With no project, the files are looked for in the current one."""
    if not citing.has_file_mention(text):
        return ""
    name = project or at.resolver.current_project.name
    root = _root(at, name) if project else at.resolver.current_checkout.root
    return (
        str(citing.build_citation(text, root, name, is_general=not project) or "") if root else ""
    )


def describe_staleness(at: RequestContext, cites: str) -> str:
    """Such as `cart.py has changed since`. Empty if nothing has, or if that cannot be told."""
    found = citing.parse_citation(cites)
    root = found and _root(at, found.project)
    return citing.describe_cited_changes(found, root) if found and root else ""


def _root(at: RequestContext, project: str) -> str:
    directory = at.resolver
    try:
        place = directory.find_checkout(name := directory.resolve(project))
        return place.root if place and directory.match_checkout(place).name == name else ""
    except (BackstoryError, OSError):
        return ""
