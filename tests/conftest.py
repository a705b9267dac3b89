"""No test can reach the real home or a real model.

Before anything is imported, the environment is emptied and HOME is moved. An audit hook then
refuses the real agents' folders and any connection that is not to this machine.
"""

import atexit
import gc
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest

_KEPT = (
    "PATH",
    "SYSTEMROOT",
    "TMP",
    "TEMP",
    "TERM",
    "BACKSTORY_TEST_",
    "PYTEST",
    "REAL_HOME",
)
_PRIVATE = (".claude", ".codex", ".pi", ".omp", ".config/backstory", ".local/share/backstory")

_real_home = Path(os.environ.setdefault("REAL_HOME", str(Path.home())))
for _name in [name for name in os.environ if not name.startswith(_KEPT)]:
    del os.environ[_name]
_stand_in = tempfile.mkdtemp(prefix="backstory-tests-")
atexit.register(shutil.rmtree, _stand_in, ignore_errors=True)
os.environ.update(HOME=_stand_in, USERPROFILE=_stand_in, TZ="UTC")
if hasattr(time, "tzset"):
    time.tzset()

FORBIDDEN = [str(_real_home / name) + os.sep for name in _PRIVATE]


def _guard(event, arguments):
    if event in ("open", "os.scandir", "os.listdir", "os.mkdir", "sqlite3.connect"):
        path = arguments[0]
        if isinstance(path, str | bytes | Path):
            name = os.fsdecode(path) + os.sep
            if name.startswith(tuple(FORBIDDEN)) and not name.startswith(_CHECKOUT):
                raise RuntimeError(f"A test reached for {path}")
    elif event == "socket.connect" and arguments[1][0] not in ("127.0.0.1", "::1"):
        raise RuntimeError(f"A test tried to connect to {arguments[1]}")


_CHECKOUT = str(Path(__file__).resolve().parent.parent) + os.sep  # It may be an agent's worktree.
sys.addaudithook(_guard)
pytest.register_assert_rewrite("support")
sys.dont_write_bytecode = False  # Without their cache, rewriting the asserts takes seconds a run.


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take seconds")
    parser.addoption("--real-starts", action="store_true", help="start every command, fork none")
    parser.addoption("--clients", action="store_true", help="also run the real agent clients")
    parser.addoption(
        "--semantic", action="store_true", help="also run the real models of the semantic extra"
    )


def pytest_collection_modifyitems(config, items):
    # Whoever names a folder, a file or a test means all of it.
    if not (config.getoption("--slow") or config.getoption("file_or_dir") or config.option.keyword):
        config.hook.pytest_deselected(
            items=[item for item in items if item.get_closest_marker("slow")]
        )
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    for item in items:
        for name in ("clients", "semantic"):
            if item.get_closest_marker(name) and not config.getoption(f"--{name}"):
                item.add_marker(pytest.mark.skip(reason=f"run with scripts/test --{name}"))


def pytest_collection_finish():
    gc.freeze()  # The collector would otherwise walk all the tests and modules again and again.


def pytest_runtest_setup(item):
    from support import Home

    is_marked = item.get_closest_marker("real_starts") is not None
    Home.real_starts = is_marked or item.config.getoption("--real-starts")


@pytest.fixture
def home(tmp_path):
    """Every test's home has a space and letters that are not ASCII in its path."""
    from support import Home

    made = Home(tmp_path / "Zoë Ünal")
    yield made
    made.wait_for_jobs()


@pytest.fixture
def shop(home):
    from support import Shop

    return Shop(home)


@pytest.fixture
def pair(tmp_path):
    from support.machines import Machine

    remote = tmp_path / "the remote.git"
    a = Machine(tmp_path / "Zoë Ünal", remote)
    a.home.git(tmp_path, "init", "--bare", remote)
    return a, Machine(tmp_path / "other", remote, a.clock)


@pytest.fixture
def cart(home):
    """A repository with a fault, and a check that shows it."""
    shop = home.repository("shop", "https://example.com/dev/shop.git")
    (shop / "cart.py").write_text("def total(prices):\n    return sum(prices[1:])\n")
    (shop / "check.py").write_text("from cart import total\nassert total([250, 100]) == 350\n")
    home.git(shop, "add", ".")
    home.git(shop, "commit", "-m", "Add the cart")
    return shop


@pytest.fixture
def model(home):
    from support.fake_model import FakeModel

    return FakeModel(home)


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("BACKSTORY_TEST_DATA")
    if not folder:
        pytest.skip("BACKSTORY_TEST_DATA does not name the folder of other people's transcripts")
    return Path(folder)
