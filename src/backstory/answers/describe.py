"""One-line descriptions of a past fix, and of what has become of past edits.

Hooks use these, so the module imports nothing slow at the top.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from backstory.agents.message import Message
from backstory.core.paths import Environment
from backstory.core.text import shorten_line
from backstory.history.analysis.paths import ProjectRoots, to_absolute_path

if TYPE_CHECKING:
    from backstory.history.analysis.errors import FixSteps
    from backstory.history.reader import History


def describe_fix(fix: "FixSteps") -> str:
    """Return one sentence with a fix's edits and commands, and the command that then worked."""
    from backstory.history.analysis.errors import mask_config_values

    steps = []
    for edit in fix.edits:
        new_text = shorten_line(mask_config_values(edit.text, edit.output), 100)
        steps.append(f"{edit.text.rpartition('/')[2]} was given `{new_text}`")
    steps += [f"`{shorten_line(command, 160)}`" for command in fix.commands]
    outcome = f"`{shorten_line(fix.passing_command, 200)}` worked."
    return f"After {', then '.join(steps)}, {outcome}" if steps else f"Then {outcome}"


def describe_file_changes(
    environment: Environment,
    history: "History",
    checkout_id: int,
    cwd: str,
    messages: Iterable[Message],
) -> str:
    """Say which of the files that `messages` edited have changed or gone since, or return "".

    The files are looked for in the checkout at `cwd` if that belongs to the same project, and
    otherwise in the checkout where the edits were made.
    """
    from backstory.projects.checkout import inspect_checkout

    past_checkout, _ = history.projects.checkouts[checkout_id]
    roots = ProjectRoots([past_checkout.root or past_checkout.cwd])
    edits = []
    for message in messages:
        if message.role != "edit" or message.failed:
            continue
        if path := roots.relative_path(to_absolute_path(message.text, message.cwd)):
            edits.append((path, message.output, message.time))
    if not edits:
        return ""
    is_same_project = checkout_id in history.projects.checkout_ids_for_folder(cwd)
    root = inspect_checkout(cwd, environment.home).root if is_same_project else past_checkout.root
    if not (root and Path(root).is_dir()):
        return ""
    from backstory.projects.git_changes import describe_changes_since

    return describe_changes_since(root, edits)
