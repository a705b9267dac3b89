"""Turn a diagram of dependencies into lines like "Phase 2 → US1".

In a drawing, work flows to the right and down. So each connected figure of strokes leads from the
labels at its left and top ends to those at its right and bottom ends.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

_STROKES = re.compile(
    r"[-+`\\|]?[─━═│┃├└╰┌╭┐╮┘╯┤┬┴┼→►▶↓▼][─━═│┃├└╰┌╭┐╮┘╯┤┬┴┼→►▶↓▼>-]*"
    r"|[+`\\|]?(?:--[-+]*>?|->)|(?<!\S)[|v](?!\S)"
)
_UNKNOWN_STROKES = re.compile(r"[↘↙↗↖↑▲◄◀╲╱]|(?<!\S)[\\^](?!\S)|-\^|^[ /|]*/[ /|]*$")
_UPRIGHT = "│┃|↓▼v"
_GOES_UP = _UPRIGHT + "├└╰┘╯┤┴┼`\\+"
_GOES_DOWN = _UPRIGHT + "├┌╭┐╮┤┬┼+"
_NO_LEFT_END = _UPRIGHT + "├└╰┌╭`\\+"
_NO_RIGHT_END = _UPRIGHT + "┐╮┘╯┤+"
_MAX_SLIP = 3  # Columns by which a line that was typed may miss its continuation.
_MAX_PIECES = 1_000
_MAX_WIDTH = 500
_MERMAID_NODE = re.compile(r"\b(\w+)(?:\[([^\[\]]*)\]|\(([^()]*)\)|\{([^{}]*)\})")


@dataclass(eq=False)
class _Piece:
    """A label, or a run of strokes, in one row."""

    row: int
    start: int
    text: str
    is_label: bool
    sources: list["_Piece"] = field(default_factory=list)
    """The pieces that lead straight to it."""

    def measure_distance(self, column: int) -> int:
        """Return by how many columns it misses this one."""
        return max(self.start - column, column - self.start - len(self.text) + 1, 0)

    def find_columns(self, strokes: str) -> list[int]:
        """Return the columns at which it has one of these strokes."""
        places = enumerate("" if self.is_label else self.text, self.start)
        return [column for column, stroke in places if stroke in strokes]


def read_mermaid(rows: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield the index and the text of each solid arrow's row, with labels after the node ids."""
    nodes = _MERMAID_NODE.findall("\n".join(rows))
    labels = {name: re.sub("[:：]", " ", " ".join([name, *texts])) for name, *texts in nodes}
    for index, row in enumerate(rows):
        if re.search("-->|==>", row):
            bare = re.sub(r"\|[^|]*\|", "", _MERMAID_NODE.sub(r"\1", row)).replace("==>", "-->")
            yield index, re.sub(r"\w+", lambda name: labels.get(name[0], name[0]), bare)


def read_drawing(
    rows: Sequence[str], has_name: Callable[[str], bool]
) -> tuple[list[tuple[int, str]], list[int]]:
    """Return the drawing's arrows and lone labels by row, and the rows that cannot be followed."""
    if any(len(row) > _MAX_WIDTH for row in rows):
        return [], [0]
    grid = [list(_split_row(index, row)) for index, row in enumerate(rows)]
    if sum(map(len, grid)) > _MAX_PIECES:
        return [], [0]
    unclear = [index for index, row in enumerate(rows) if _UNKNOWN_STROKES.search(row)]
    for pieces in grid:
        for left, piece in zip([None, *pieces], pieces, strict=False):
            _join_to_left(piece, left)
            if not piece.is_label and not _join_to_above(piece, grid, has_name):
                unclear.append(piece.row)
    for pieces, below in zip(grid, [*grid[1:], []], strict=False):
        unclear += [piece.row for piece in pieces if not _join_to_label_below(piece, below)]
    lines = []
    for label in (piece for pieces in grid for piece in pieces if piece.is_label):
        sources = _trace_back(label, has_name)
        # A remark beside a source is read in that source's own line.
        starts = [f"{re.split('←|<-| [—–#-] ', source.text)[0]} → " for source in sources]
        lines += [(label.row, start + label.text) for start in starts or [""]]
    return lines, sorted(set(unclear))


def _split_row(index: int, row: str) -> Iterator[_Piece]:
    """Yield a row's runs of strokes, and the labels between them."""
    start = 0
    for run in [*_STROKES.finditer(row), None]:
        between = row[start : run.start() if run else None]
        for label in re.finditer(r"\S+(?: {1,2}\S+| +[(\[←#—–a-z-]\S*)*", between):
            yield _Piece(index, start + label.start(), label[0], is_label=True)
        if run:
            yield _Piece(index, run.start(), run[0], is_label=False)
            start = run.end()


def _join_to_left(piece: _Piece, left: _Piece | None) -> None:
    """Join a piece to its left neighbour, unless a stroke between them does not reach."""
    if left and not (left.is_label and piece.is_label):
        leaves = left.is_label or left.text[-1] not in _NO_RIGHT_END
        if leaves and (piece.is_label or piece.text[0] not in _NO_LEFT_END):
            piece.sources.append(left)


def _join_to_above(run: _Piece, grid: list[list[_Piece]], has_name: Callable[[str], bool]) -> bool:
    """Join a run of strokes to what it comes from in the rows above. Return whether that exists."""
    above = grid[run.row - 1] if run.row else []
    columns = run.find_columns(_GOES_UP)
    joined = [
        upper
        for column in columns
        if (upper := _find_stroke(above, column, _GOES_DOWN)) is not None
    ]
    for upper in joined:
        run.sources.append(upper)
        upper.sources.append(run)
    if joined or run.text[0] in "┌╭" or (run.sources and not run.find_columns("┘╯┤┴")):
        return True
    if run.sources:
        return False
    if columns and (branch := _find_stroke(above, columns[0], "└╰")):
        # An arrow below a tree's last branch leads on from all its leaves.
        first = min(source.row for source in _trace_back(branch, has_name) or [branch])
        rows = grid[first + 1 : run.row]
        run.sources += [piece for pieces in rows for piece in pieces if piece.is_label]
        return True
    for pieces in reversed(grid[: run.row]):
        labels = [piece for piece in pieces if piece.is_label and has_name(piece.text)]
        if labels and not columns:  # An arrow that starts a row goes on from the row above.
            run.sources.append(([p for p in labels if p.start < run.start] or labels)[-1])
        elif labels:
            run.sources.append(min(labels, key=lambda label: label.measure_distance(columns[0])))
        if labels:
            return True
    return False


def _join_to_label_below(run: _Piece, below: list[_Piece]) -> bool:
    """Join a stroke that ends above a label to it. Return whether every stroke leads somewhere."""
    labels = [piece for piece in below if piece.is_label]
    for column in run.find_columns(_GOES_DOWN):
        stroke = run.text[column - run.start]
        if _find_stroke(below, column, _GOES_UP) or stroke in "├+":
            continue
        if labels and stroke in _UPRIGHT:
            min(labels, key=lambda label: label.measure_distance(column)).sources.append(run)
        elif stroke not in _UPRIGHT:
            return False
    return True


def _find_stroke(pieces: list[_Piece], column: int, strokes: str) -> _Piece | None:
    """Return the piece that has one of these strokes nearest to the column, if any is near."""
    slips = {
        piece: min(abs(other - column) for other in columns)
        for piece in pieces
        if (columns := piece.find_columns(strokes))
    }
    return min((p for p in slips if slips[p] <= _MAX_SLIP), key=slips.__getitem__, default=None)


def _trace_back(end: _Piece, has_name: Callable[[str], bool]) -> list[_Piece]:
    """Return the nearest labels that lead to a piece, passing through those that name nothing."""
    found = []
    seen = {end}
    waiting = list(end.sources)
    while waiting:
        if (piece := waiting.pop()) not in seen:
            seen.add(piece)
            if piece.is_label and has_name(piece.text):
                found.append(piece)
            else:
                waiting += piece.sources
    return found
