"""Whether there is anything besides history."""

from backstory.actions.request import Request
from backstory.base.access import path_exists
from backstory.base.settings import load_settings
from backstory.work.locations import OrgLocations


def has_memory(request: Request) -> bool:
    """Someone who only searches history does not pay for the other stores."""
    environment = request.environment
    settings = load_settings(environment.config_file)
    if path_exists(environment.memory_dir) or settings.facts_from_sessions:
        return True
    locations = OrgLocations(environment, settings)
    return bool(locations.folder or locations.journal.exists())
