"""Decide what may leave this machine. What stays here is simply absent, which deletes nothing."""

from contextlib import suppress
from pathlib import Path

from backstory.core.errors import BadInput
from backstory.core.files import decode_lossy
from backstory.merge.projects import project_name_in_path
from backstory.merge.values import MemoryFiles
from backstory.org.files import Splice, encode_org_file, parse_org_file
from backstory.projects.checkout import Checkout
from backstory.projects.groups import Exclusions
from backstory.projects.model import project_name_key
from backstory.projects.request_context import find_excluded_projects
from backstory.records.places import JOURNAL_PATH
from backstory.records.snapshot import screen_secrets
from backstory.store.git import GitRepository
from backstory.tasks import journal
from backstory.tasks.store import TaskStore


def select_outgoing(store: TaskStore, files: MemoryFiles, theirs: MemoryFiles) -> dict[str, bytes]:
    """Return the files without secrets, excluded projects, and whatever git ignores here."""
    memory_dir = store.environment.memory_dir
    ignored = GitRepository(memory_dir).ignored_files()
    excluded = list_unsent_projects(store)
    offered = {
        path: content
        for path, content in files.items()
        if path not in ignored and project_name_in_path(path) not in excluded
    }
    if JOURNAL_PATH in offered:
        offered[JOURNAL_PATH] = _without_excluded_entries(store, offered[JOURNAL_PATH], excluded)
    return screen_secrets(offered, theirs, str(memory_dir), store.request.notify)


def list_unsent_projects(store: TaskStore) -> set[str]:
    """Return the projects that the settings exclude, by their own files or by their sessions."""
    exclusions = Exclusions(store.settings, store.environment)
    checkouts = store.resolver.history_checkouts if exclusions else {}
    # Only the top folder counts: a session in an excluded subfolder does not exclude its project.
    return find_excluded_projects(store) | {
        name
        for checkout, name in checkouts.items()
        if exclusions.excludes_checkout(name, checkout._replace(cwd=checkout.root or checkout.cwd))
    }


def _without_excluded_entries(store: TaskStore, content: bytes, excluded: set[str]) -> bytes:
    """Return the journal without the entries that were made in an excluded project."""
    exclusions = Exclusions(store.settings, store.environment)
    if not exclusions and journal.LOCAL_ONLY not in decode_lossy(content):
        return content
    keys = set(map(project_name_key, excluded))
    with suppress(BadInput):
        file = parse_org_file(Path(JOURNAL_PATH), content)
        positions = {id(heading): at for at, heading in enumerate(file.outline.headings)}
        splices = []
        for entry, _ in journal.iter_entries(file.outline):
            name, at = journal.entry_project(entry), positions[id(entry.subtree[0])]
            is_named = exclusions.excludes_checkout(name, Checkout(cwd=""))
            is_excluded = name and (is_named or project_name_key(name) in keys)
            if is_excluded or entry.heading.get_property(journal.LOCAL_ONLY):
                splices.append(Splice(at, at + len(entry.subtree), []))
        return encode_org_file(file, file.outline.with_splices(splices))
    return content
