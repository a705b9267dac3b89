"""Finding tasks, captures and facts by meaning, when the `semantic` extra is installed."""

import time
from collections.abc import Iterator

from backstory.base.settings import Settings
from backstory.search.knowledge import MemoryIndex
from backstory.search.models import Embedder

_TEXT_AT_MOST = 1_000
_BATCH = 64
_WITHOUT = (
    "FROM entries WHERE type != 'entry' AND id NOT IN (SELECT id FROM vectors WHERE model = ?)"
)


def has_missing_vectors(knowledge: MemoryIndex, settings: Settings) -> bool:
    return bool(knowledge.db.execute(f"SELECT 1 {_WITHOUT}", (settings.semantic_model,)).fetchone())


class MemoryVectors:
    def __init__(self, model: Embedder, settings: Settings) -> None:
        self._model = model
        self._name, self._floor = settings.semantic_model, settings.semantic_floor

    def catch_up(self, knowledge: MemoryIndex, seconds: float) -> int:
        """Facts first, and the newest first. Returns how many are left when the time is up."""
        db, deadline = knowledge.db, time.monotonic() + seconds
        waiting = db.execute(
            f"SELECT id, substr(title || char(10) || text, 1, {_TEXT_AT_MOST}) {_WITHOUT}"
            " ORDER BY ref LIKE 'fact:%' DESC, time DESC",
            (self._name,),
        ).fetchall()
        while waiting and time.monotonic() < deadline:
            batch, waiting = waiting[:_BATCH], waiting[_BATCH:]
            made = [self._model.embed_passage(text) for _, text in batch]
            with knowledge.transaction():
                db.executemany(
                    "REPLACE INTO vectors SELECT id, ?, ? FROM entries WHERE id = ?",
                    (
                        (self._name, one.tobytes(), id)
                        for one, (id, _) in zip(made, batch, strict=True)
                    ),
                )
        return len(waiting)

    def find_nearest_rows(self, knowledge: MemoryIndex, query: str) -> Iterator[tuple[int, float]]:
        """Each entry above the floor with its cosine, the nearest first."""
        import numpy

        wanted = self._model.embed_query(query[:_TEXT_AT_MOST])
        rows = knowledge.db.execute(
            "SELECT id, vector FROM vectors WHERE model = ? AND length(vector) = ?",
            (self._name, wanted.nbytes),
        ).fetchall()
        held = numpy.frombuffer(b"".join(vector for _, vector in rows), "float32")
        cosines = held.reshape(len(rows), len(wanted)) @ wanted
        for at in numpy.argsort(-cosines, kind="stable"):
            if not cosines[at] >= self._floor:
                return
            yield rows[at][0], float(cosines[at])
