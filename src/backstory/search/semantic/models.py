"""Load the two small models of the `semantic` extra, from the Hugging Face hub or from a folder.

Their libraries take a second to import, so hooks and writes never load them.
"""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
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
# With 8-bit weights a model is a quarter of the size, and nearly three times as fast.
_ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_TOKENIZER_FILES = ("config.json", "tokenizer*.json", "special_tokens_map.json")
_MAX_THREADS = 4


class Embedder:
    """Turns texts into unit vectors, one at a time, since 8-bit rounding depends on the batch."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def embed_passage(self, text: str) -> Any:
        """Return the unit vector of a text that is to be searched."""
        return _to_unit_vector(*self._model.passage_embed([text]))

    def embed_query(self, text: str) -> Any:
        """Return the unit vector of a search query, to compare with those of passages."""
        return _to_unit_vector(*self._model.query_embed(text))


class SemanticModels(NamedTuple):
    """Loads the models that the settings name.

    A model that fails is reported once, and is not tried again for a day unless `retry` is set.
    """

    environment: Environment
    settings: Settings
    notify: Callable[[str], None]
    retry: bool = False

    def get_embedder(self) -> Embedder | None:
        """Load the embedding model, or return None if that fails."""
        name = self.settings.semantic_model
        return self._try_load(load_embedder, name, "semantic-failed", "Searching by words only")

    def get_reranker(self) -> "CrossEncoder | None":
        """Load the cross-encoder, or return None if that fails or none is set."""
        name = self.settings.semantic_reranker
        consequence = "The best sessions are not read a second time"
        return self._try_load(load_reranker, name, "reranker-failed", consequence) if name else None

    def _try_load(
        self,
        load: Callable[[str, Path | None, Path], T],
        name: str,
        marker_name: str,
        consequence: str,
    ) -> T | None:
        """Call `load` unless it failed lately. On failure, warn, leave a marker and return None."""
        environment = self.environment
        marker = environment.cache_dir / marker_name
        failed_before = False
        with suppress(OSError):
            failed_before = marker.read_bytes() == name.encode()
            is_recent = time.time() - marker.stat().st_mtime < _RETRY_SECONDS
            if failed_before and is_recent and not self.retry:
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
            if self.retry or not failed_before:
                self.notify(
                    f"{consequence}, since the model {name} cannot be loaded "
                    f"({shorten_line(str(error), 160)}). `backstory index` tries again."
                )
            with suppress(OSError):
                write_atomically(marker, name.encode(), durable=False)
            return None
        with suppress(OSError):
            marker.unlink()
        return model


def is_semantic_enabled(settings: Settings) -> bool:
    """Return whether search by meaning is switched on and its extra is installed."""
    return settings.semantic_enabled and find_spec("fastembed") is not None


@lru_cache(maxsize=1)
def load_embedder(name: str, folder: Path | None, downloads: Path) -> Embedder:
    """Load an embedding model from `folder`, or else by name from the hub into `downloads`.

    It is one that fastembed knows, or a sentence-transformers model in ONNX form.
    """
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    known = {model["model"].lower(): model for model in TextEmbedding.list_supported_models()}
    if not folder and name.lower() in known:
        description = known[name.lower()]
        files = [description["model_file"], *description["additional_files"]]
        folder = _download_model(description["sources"]["hf"], [files], downloads)
    else:
        folder = folder or _download_model(name, [[file] for file in _ONNX_FILES], downloads)
        model_file = next((file for file in _ONNX_FILES if (folder / file).exists()), None)
        if not model_file:
            raise FileNotFoundError(f"{folder} has no onnx/model.onnx")
        name = f"backstory/{os.urandom(4).hex()}"
        TextEmbedding.add_custom_model(
            name,
            PoolingType.MEAN,
            normalization=True,
            sources=ModelSource(hf=name),
            dim=0,
            model_file=model_file,
        )
    threads = min(_MAX_THREADS, (os.cpu_count() or 1) // 2 or 1)
    return Embedder(TextEmbedding(name, str(downloads), threads, specific_model_path=str(folder)))


@lru_cache(maxsize=1)
def load_reranker(name: str, folder: Path | None, downloads: Path) -> "CrossEncoder":
    """Load a cross-encoder from `folder`, or else by name from the hub into `downloads`."""
    # That module needs NumPy, which comes only with the extra.
    from backstory.search.semantic.cross_encoder import WEIGHTS_FILE, CrossEncoder

    return CrossEncoder(folder or _download_model(name, [[WEIGHTS_FILE]], downloads))


def _download_model(repository: str, file_choices: Sequence[list[str]], downloads: Path) -> Path:
    """Fetch the tokenizer and the first of `file_choices` that a repository has; return the folder.

    Once any of the choices is on disk, the hub is not asked again.
    """
    from huggingface_hub import snapshot_download

    for is_local in (True, False):
        for files in file_choices:
            patterns = [*_TOKENIZER_FILES, *files]
            options: dict[str, Any] = {"cache_dir": downloads, "allow_patterns": patterns}
            required = ("config.json", "tokenizer.json", *files)
            with suppress(OSError) if is_local else nullcontext():
                folder = Path(snapshot_download(repository, local_files_only=is_local, **options))
                if all((folder / file).exists() for file in required):
                    return folder
    raise FileNotFoundError(f"it lacks tokenizer.json or {file_choices[0][0]}")


def _to_unit_vector(vector: Any) -> Any:
    """Scale a vector to length 1, as float32. A zero vector stays zero."""
    return (vector / (float(vector @ vector) ** 0.5 or 1)).astype("float32")
