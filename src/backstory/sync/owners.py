"""Notice a remote that is somebody else's, before their private facts are taken for the owner's.

A remote lists hashes of its owner's names. They come from git's settings, or else from the login.
"""

import hashlib

from backstory.core.errors import AccessDenied
from backstory.sync.remote import Remote


def check_owner(remote: Remote, *, is_known: bool) -> None:
    """Raise `AccessDenied` if a remote that is not known yet names only another owner.

    Otherwise this machine's names are added to the remote's, for its next push.
    """
    if is_known and remote.owners:
        return
    ours = {
        f"{source} {hashlib.sha256(name.casefold().encode(errors='replace')).hexdigest()[:16]}"
        for source, name in remote.list_user_names()
    }
    for source in ("git", "login"):
        mine, theirs = (
            {n for n in names if n.startswith(source)} for names in (ours, remote.owners)
        )
        if mine and theirs:
            if mine.isdisjoint(theirs) and not is_known:
                known_by = "name and email in git" if source == "git" else "login name"
                raise AccessDenied(
                    f"{remote.url} has another owner, going by the {known_by}, so nothing was "
                    "exchanged. `sync` joins one person's machines, private facts included. A team "
                    "shares a project with `backstory project create --in-repo`. If that owner is "
                    "you, pass --same-owner."
                )
            break
    remote.owners |= ours
