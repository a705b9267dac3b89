"""Read Roo Code, which keeps a folder for each task."""

from pathlib import Path

from backstory.agents import task_folders
from backstory.agents.store_reader import StoreAgent
from backstory.core.paths import Environment


def _list_storage_folders(environment: Environment) -> list[Path]:
    """Return the folders where Roo Code may keep tasks, in editors and in `~/.vscode-mock`."""
    editor_roots = task_folders.task_folder_roots(
        environment, "rooveterinaryinc.roo-cline", setting="roo-cline.customStoragePath"
    )
    return [*editor_roots, environment.home / ".vscode-mock/global-storage"]


AGENT = StoreAgent(
    roots=_list_storage_folders,
    patterns=task_folders.TASK_LOG_PATTERNS,
    read=task_folders.read_task_folder,
    related_files=task_folders.task_related_files,
    is_best_copy=task_folders.is_best_task_log,
)
