"""A disk that goes wrong at a chosen write. failing_disk.c is the other end."""

import re
import shutil
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

FAULTS = ("killed", "full", "read-only")
NEVER = 2**30
_PLAN, _NAMED_AT_MOST, _NAME_BYTES = struct.Struct("3i"), 8192, 200


class FailingDisk:
    def __init__(self, folder):
        if not (compiler := shutil.which("cc")):
            pytest.skip("needs a C compiler")
        library, self.plan = folder / "failing_disk.so", folder / "plan"
        source = Path(__file__).with_suffix(".c")
        command = [compiler, "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-o", library, source, "-ldl"]
        subprocess.run(command, check=True)
        self.plan.write_bytes(bytes(_PLAN.size + _NAMED_AT_MOST * _NAME_BYTES))
        self.variables = {"LD_PRELOAD": str(library), "FAILING_DISK": str(self.plan)}

    @contextmanager
    def failing(self, fault, at):
        """From write number `at` on. What it yields is filled with the name of each write."""
        writes = []
        with self.plan.open("r+b", buffering=0) as file:  # Processes have it mapped.
            file.write(_PLAN.pack(FAULTS.index(fault) + 1, at, 0))
            try:
                yield writes
            finally:
                file.seek(0)
                for _ in range(min(_PLAN.unpack(file.read(_PLAN.size))[2], _NAMED_AT_MOST)):
                    name = file.read(_NAME_BYTES).partition(b"\0")[0]
                    writes.append(name.decode(errors="replace"))
                file.seek(0)
                file.write(bytes(_PLAN.size))


def distinct(writes):
    """The numbers of those worth trying.

    git writes hundreds of objects, and SQLite hundreds of pages. The first, a middle one and the
    last of each kind stand for all.
    """
    kinds = {}
    for number, name in enumerate(writes):
        random_part = r"(?<=objects/)\w\w\b.*|(?<=tmp)_?\w{6,}|[0-9a-f]{8,}(?:\.[a-z]+$)?"
        kinds.setdefault(re.sub(random_part, "", name), []).append(number)
    return sorted({same[at] for same in kinds.values() for at in (0, len(same) // 2, -1)})
