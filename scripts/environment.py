"""Make or update the checkout's `.venv`, with uv if it is installed and else with venv and pip."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN / ("python.exe" if os.name == "nt" else "python")
# All the tests write about 3 GB in small files, which is much quicker in memory.
TEST_FILES_BYTES = 4 * 10**9


def prepare(*, dev: bool) -> None:
    inputs = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    wanted = hashlib.sha256(inputs + os.fsencode(ROOT)).hexdigest()
    stamp = VENV / "installed"
    installed = stamp.read_text() if stamp.exists() and PYTHON.exists() else ""
    if installed == f"{wanted} dev" or (installed == wanted and not dev):
        return
    print("Installing into .venv ...", file=sys.stderr)
    uv = shutil.which("uv")
    if not installed.startswith(wanted):
        if uv:
            run(uv, "venv", "--quiet", "--clear", "--python", ">=3.11", VENV)
        elif sys.version_info >= (3, 11):  # noqa: UP036 (any Python may start this script)
            run(sys.executable, "-m", "venv", "--clear", VENV)
        else:
            sys.exit("Backstory needs Python 3.11 or later. Set PYTHON to one, or install uv.")
    install("-e", ".[dev]" if dev else ".")
    stamp.write_text(f"{wanted} dev" if dev else wanted)


def install(*arguments: object) -> None:
    if uv := shutil.which("uv"):
        command = [uv, "pip", "install", "--python", PYTHON]
    else:
        if not any(BIN.glob("pip*")):  # The environment was made by uv.
            run(PYTHON, "-m", "ensurepip")
        command = [PYTHON, "-m", "pip", "--disable-pip-version-check", "install"]
    run(*command, "--quiet", "-c", "constraints.txt", *arguments)


def run(*command: object) -> None:
    """Standard output stays clean for the command that the user asked for."""
    words = [str(word) for word in command]
    if subprocess.run(words, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        sys.exit(f"Failed: {' '.join(words)}")


def become(*command: object) -> None:
    words = [str(word) for word in command]
    if os.name == "nt":
        sys.exit(subprocess.run(words).returncode)
    os.execv(words[0], words)


def install_clients() -> None:
    """The pinned agent clients, and the Node that they run on, into `.clients`.

    BACKSTORY_TEST_CLIENTS names some, which must then install. Without it, each that can is.
    """
    folder, pins = ROOT / ".clients", json.loads((ROOT / "tests/clients/pins.json").read_bytes())
    named = os.environ.get("BACKSTORY_TEST_CLIENTS", "").split()
    stamp = folder / "installed.json"
    held = json.loads(stamp.read_bytes()) if stamp.exists() else {}
    held = {name: packages for name, packages in held.items() if pins.get(name) == packages}
    if unknown := set(named) - pins.keys():
        sys.exit(f"No client is pinned as {unknown.pop()}.")
    wanted = {name: pins[name] for name in ["", *(named or pins)] if name not in held}
    if wanted and not shutil.which("npm"):
        sys.exit(
            "The client tests need npm, of any version, to install the clients and their Node."
        )

    def add(more: dict[str, dict[str, str]]) -> bool:
        packages = {name: pin for group in (held | more).values() for name, pin in group.items()}
        manifest = {"dependencies": packages, "allowScripts": dict.fromkeys(packages, True)}
        folder.mkdir(exist_ok=True)
        (folder / "package.json").write_text(json.dumps(manifest))
        command = [shutil.which("npm") or "npm", "install", "--no-audit", "--no-package-lock"]
        if subprocess.run([*command, "--loglevel=error"], cwd=folder, stdout=sys.stderr).returncode:
            return False
        held.update(more)
        stamp.write_text(json.dumps(held))
        return True

    if wanted and not add(wanted):
        for name, packages in wanted.items():
            if not add({name: packages}) and (named or not name):
                sys.exit(f"Could not install {', '.join(packages)}.")


def install_semantic() -> None:
    """The extra and its models, kept apart, since it switches itself on wherever it is found."""
    folder = VENV / "semantic"
    if not (folder / "ready").exists():
        install("--upgrade", "--target", folder / "packages", "fastembed", "safetensors")
        script = (
            "import pathlib, sys; folder = pathlib.Path(sys.argv[1]);"
            "sys.path.append(str(folder / 'packages'));"
            "from backstory.core.settings import Settings;"
            "from backstory.search.semantic import models;"
            "where = (None, folder / 'models');"
            "models.load_embedder(Settings().semantic_model, *where);"
            "models.load_reranker(Settings().semantic_reranker, *where)"
        )
        run(PYTHON, "-c", script, folder)
        (folder / "ready").touch()


def memory_folder() -> "Path | None":
    """Return /dev/shm if the tests' files fit there and programs among them can be run."""
    folder = Path("/dev/shm")
    if sys.platform != "linux" or not os.access(folder, os.W_OK):
        return None
    has_room = shutil.disk_usage(folder).free > TEST_FILES_BYTES
    return folder if has_room and not os.statvfs(folder).f_flag & os.ST_NOEXEC else None


def run_tests(arguments: list[str]) -> int:
    """Run pytest, whose `arguments` override the defaults here, and return its exit code."""
    # Many tests wait for a process, so one more worker than cores is quicker.
    workers = (os.cpu_count() or 1) + 1
    with tempfile.TemporaryDirectory(dir=memory_folder(), ignore_cleanup_errors=True) as scratch:
        defaults = [f"-n{workers}", "--dist=worksteal", f"--basetemp={scratch}/tests"]
        with subprocess.Popen([PYTHON, "-m", "pytest", *defaults, *arguments]) as tests:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # pytest gets it too, and reports.
            return tests.wait()


def main() -> None:
    """`run` and `test` take arguments. `dev` and `clients` only install."""
    task, *arguments = sys.argv[1:]
    if task == "clients":
        install_clients()
        return
    prepare(dev=task != "run")
    if task == "dev":
        return
    if task == "run":
        become(BIN / "backstory", *arguments)
    if "--clients" in arguments:
        install_clients()
    if "--semantic" in arguments:
        install_semantic()
    os.chdir(ROOT)
    sys.exit(run_tests(arguments))


if __name__ == "__main__":
    main()
