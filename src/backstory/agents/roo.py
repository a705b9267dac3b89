"""Roo Code: a folder for each task."""

from pathlib import Path

from backstory.agents import task_folders
from backstory.agents.registry import StoreAgent
from backstory.core.paths import Environment


def _roots(environment: Environment) -> list[Path]:
    extension, setting = "rooveterinaryinc.roo-cline", "roo-cline.customStoragePath"
    return [
        *task_folders.task_folder_roots(environment, extension, setting),
        environment.home / ".vscode-mock/global-storage",
    ]


AGENT = StoreAgent(
    _roots,
    task_folders.TASK_LOG_PATTERNS,
    task_folders.read_task_folder,
    related_files=task_folders.task_related_files,
    is_best_copy=task_folders.is_best_task_log,
)
