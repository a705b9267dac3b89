"""The two small models of the `semantic` extra, from a hub or from a folder.

Their libraries take a second to import, so hooks and writes never load them.
"""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from backstory.core.files import write_atomically
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.core.text import shorten_line

if TYPE_CHECKING:
    from backstory.search.semantic.cross_encoder import CrossEncoder

T = TypeVar("T")

_RETRY_SECONDS = 24 * 3600
# With 8-bit weights it is a quarter of the size, and nearly three times as fast.
_ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_TOKENIZER_FILES = ("config.json", "tokenizer*.json", "special_tokens_map.json")
_THREADS_AT_MOST = 4


def is_semantic_enabled(settings: Settings) -> bool:
    return settings.semantic_enabled and find_spec("fastembed") is not None


class Embedder:
    """Gives unit vectors. Texts go in one at a time, since 8-bit rounding depends on the batch."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def embed_passage(self, text: str) -> Any:
        return _unit(*self._model.passage_embed([text]))

    def embed_query(self, text: str) -> Any:
        return _unit(*self._model.query_embed(text))


def _unit(vector: Any) -> Any:
    return (vector / (float(vector @ vector) ** 0.5 or 1)).astype("float32")


class SemanticModels(NamedTuple):
    """A failure to load one is told once, and not met again for a day unless `retry` is set."""

    environment: Environment
    settings: Settings
    notify: Callable[[str], None]
    retry: bool = False

    def get_embedder(self) -> Embedder | None:
        name = self.settings.semantic_model
        return self._loaded(load_embedder, name, "semantic-failed", "Searching by words only")

    def get_reranker(self) -> "CrossEncoder | None":
        name = self.settings.semantic_reranker
        without = "The best sessions are not read a second time"
        return self._loaded(load_reranker, name, "reranker-failed", without) if name else None

    def _loaded(
        self, load: Callable[[str, Path | None, Path], T], name: str, mark_name: str, without: str
    ) -> T | None:
        environment, has_failed = self.environment, False
        mark = environment.cache_dir / mark_name
        with suppress(OSError):
            has_failed = mark.read_bytes() == name.encode()
            is_recent = time.time() - mark.stat().st_mtime < _RETRY_SECONDS
            if has_failed and is_recent and not self.retry:
                return None
        folder = environment.config_file.parent / environment.expand_user(name)
        os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        # For matrices this small, more threads double the CPU and save no time.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        try:
            with warnings.catch_warnings(action="ignore"):
                downloads = (environment.cache_dir / "models").resolve()
                model = load(name, folder if folder.is_dir() else None, downloads)
        except Exception as error:  # Several libraries and a download, each with its own errors.
            if self.retry or not has_failed:
                self.notify(
                    f"{without}, since the model {name} cannot be loaded "
                    f"({shorten_line(str(error), 160)}). `backstory index` tries again."
                )
            with suppress(OSError):
                write_atomically(mark, name.encode(), durable=False)
            return None
        with suppress(OSError):
            mark.unlink()
        return model


@lru_cache(maxsize=1)
def load_embedder(name: str, folder: Path | None, downloads: Path) -> Embedder:
    """One that fastembed knows, or else a sentence-transformers model in ONNX form."""
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    known = {one["model"].lower(): one for one in TextEmbedding.list_supported_models()}
    if about := None if folder else known.get(name.lower()):
        wanted = [about["model_file"], *about["additional_files"]]
        folder = _download(about["sources"]["hf"], [wanted], downloads)
    else:
        folder = folder or _download(name, [[one] for one in _ONNX_FILES], downloads)
        if not (file := next((one for one in _ONNX_FILES if (folder / one).exists()), None)):
            raise FileNotFoundError(f"{folder} has no onnx/model.onnx")
        name = f"backstory/{os.urandom(4).hex()}"
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 0, file)
    threads = min(_THREADS_AT_MOST, (os.cpu_count() or 1) // 2 or 1)
    return Embedder(TextEmbedding(name, str(downloads), threads, specific_model_path=str(folder)))


@lru_cache(maxsize=1)
def load_reranker(name: str, folder: Path | None, downloads: Path) -> "CrossEncoder":

    # It needs NumPy, which comes only with the extra.
    from backstory.search.semantic.cross_encoder import WEIGHTS_FILE, CrossEncoder

    return CrossEncoder(folder or _download(name, [[WEIGHTS_FILE]], downloads))


def _download(repository: str, choices: Sequence[list[str]], downloads: Path) -> Path:
    """The first choice of files that it has. Once one is here, the hub is not asked again."""
    from huggingface_hub import snapshot_download

    for is_local in (True, False):
        for files in choices:
            patterns = [*_TOKENIZER_FILES, *files]
            options: dict[str, Any] = {"cache_dir": downloads, "allow_patterns": patterns}
            with suppress(*[OSError] * is_local):
                folder = Path(snapshot_download(repository, local_files_only=is_local, **options))
                if all(
                    (folder / one).exists() for one in ("config.json", "tokenizer.json", *files)
                ):
                    return folder
    raise FileNotFoundError(f"it lacks tokenizer.json or {choices[0][0]}")
