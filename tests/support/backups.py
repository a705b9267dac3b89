"""Backups that were edited after they were made."""

import json
import zipfile

MANIFEST = "backstory-backup.json"


def rewritten(file, change):
    """Rewrite a backup after `change(members, manifest)` has edited its content."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop(MANIFEST))
    change(members, manifest)
    manifest["files"] |= {name: len(content) for name, content in members.items()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in ({MANIFEST: json.dumps(manifest)} | members).items():
            archive.writestr(name, content)
