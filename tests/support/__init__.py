"""What the tests share. The names that most of them need are importable from here."""

from support.home import Home, prompt_event
from support.shop import Clock, Shop, snapshot
from support.system import (
    BIN,
    RECORDED,
    ROOT,
    SAMPLES,
    SEEDS,
    SEMANTIC,
    as_ordinary_user,
    eventually,
    linux_only,
    posix_only,
)
from support.transcripts import FIX, PROBLEM, QUESTION, START, Claude, Codex, made_up_token

__all__ = [
    "BIN",
    "FIX",
    "PROBLEM",
    "QUESTION",
    "RECORDED",
    "ROOT",
    "SAMPLES",
    "SEEDS",
    "SEMANTIC",
    "START",
    "Claude",
    "Clock",
    "Codex",
    "Home",
    "Shop",
    "as_ordinary_user",
    "eventually",
    "linux_only",
    "made_up_token",
    "posix_only",
    "prompt_event",
    "snapshot",
]
