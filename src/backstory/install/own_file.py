"""A whole file of ours. Its last line has a checksum, so that an edited one is left alone."""

import json
import re
import zlib
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from backstory.install.site import InstallTarget

_NOTICE = "Written by `backstory install`; once edited, it is no longer updated or removed."
_LAST_LINE = re.compile(
    r"(?m)^[^\w\n]{1,80}Written by `backstory install`.* \[([0-9a-f]{8})\]\W*\Z"
)
_PROGRAM = re.compile(r'"((?:[^"\\\n]|\\.)*/backstory(?:-hook)?(?i:\.exe)?)"')


class OwnFilePart(NamedTuple):
    path: Path
    content: str
    label: str

    def is_installed(self, text: str) -> bool:
        found = _LAST_LINE.search(text)
        return found is not None and found[1] == _checksum(text[: found.start()])

    def add_to(self, text: str) -> str:
        if text.strip() and not self.is_installed(text):
            return text
        line = f"{_NOTICE} [{_checksum(self.content)}]"
        return self.content + (
            f"<!-- {line} -->\n" if self.path.suffix == ".md" else f"// {line}\n"
        )

    def remove_from(self, text: str, original: str) -> str:
        return "" if self.is_installed(text) else text

    def find_programs(self, text: str) -> list[str]:
        return [json.loads(f'"{one}"') for one in _PROGRAM.findall(text)]


def _checksum(text: str) -> str:
    return f"{zlib.crc32(' '.join(text.split()).encode(errors='replace')):08x}"


def read_asset(name: str) -> str:
    return files("backstory.install").joinpath("assets", name).read_text("utf-8")


def skill_part(site: InstallTarget, folder: Path) -> OwnFilePart:
    """`folder` is the client's own, which holds `skills/`."""
    program = json.dumps(site.program_path(), ensure_ascii=False)
    where = f"If `backstory` is not on the PATH, it is {program}."
    content = f"{read_asset('backstory/SKILL.md')}\n{where}\n\n"
    return OwnFilePart(folder / "skills/backstory/SKILL.md", content, "the skill")
