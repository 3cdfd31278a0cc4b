"""Reads a table, and gives each column its type.

The core reads the rows of a regular table, once its first lines have shown the layout. Any other table, and
so every faulty one, goes through Python's `csv`.
"""

import contextlib
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._files import FilePath, naming, read_bytes
from kernelrs._threads import thread_count
from kernelrs.io import _cells, _layout

if TYPE_CHECKING:
    import pandas as pd

# A column's distinct cells in order of appearance, and the position of each row's cell among them.
type Words = tuple[list[str], NDArray[np.uint32]]

_FEW_VALUES = 20


def read_table(
    path: FilePath,
    *,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    text_columns: Collection[str] = (),
    number_columns: Collection[str] = (),
    n_jobs: int | None = None,
) -> "pd.DataFrame":  # noqa: UP037 - `inspect.signature` evaluates annotations, and pandas is optional
    """Reads delimited text. It needs the `tables` extra.

    Titles above the table and empty rows are skipped. Where the file is ambiguous, the error names the line
    and the option that settles it.

    Parameters
    ----------
    path : str or path
        A name that ends in `.gz`, `.bz2` or `.xz` is unpacked.
    header : bool, default=detected
        Whether the first row names the columns. If not, they are named "1", "2" and so on.
    delimiter : str, default=detected
    decimal : "." or ",", default=detected
    encoding : str, default="utf-8-sig"
        The default reads UTF-8 with or without a byte-order mark.
    text_columns, number_columns : collection of str, default=()
        Columns whose type is given, and not detected.
    n_jobs : int, default=all cores

    Returns
    -------
    DataFrame
        Columns of float64, or of `str` objects, with NaN for a missing cell. The index holds each row's line
        number.
    """
    rules.check_parameter("read_table", "decimal", decimal, rules.NONE | rules.one_of(".", ","))
    rules.check_parameter("read_table", "header", header, rules.NONE | rules.BOOLEAN)
    with naming(path):
        form = Form(header, delimiter, decimal, encoding)
        grid = split_table(read_bytes(path), form, {*text_columns, *number_columns}, thread_count(n_jobs))
        return grid.typed(text_columns, number_columns)


class Form(NamedTuple):
    """What the user has said about a table. None leaves it to be detected."""

    header: bool | None
    delimiter: str | None
    decimal: str | None
    encoding: str


class Grid(NamedTuple):
    """A table's cells, before its columns have types."""

    # Each column's position, by its name.
    columns: dict[str, int]
    lines: NDArray[np.int64]
    has_header: bool
    decimal: str | None
    # The cells of the columns at some positions.
    words: Callable[[list[int]], list[Words]]
    # The columns that have been read as numbers already, by position, and their decimal mark.
    numbers: dict[int, NDArray[np.float64]]
    mark: str
    # All the columns side by side, of which only those mean anything.
    matrix: NDArray[np.float64] | None = None

    def typed(self, texts: Collection[str], numbers: Collection[str]) -> pd.DataFrame:
        import pandas as pd

        require_columns(self.columns, [*texts, *numbers])
        names = [name for name, at in self.columns.items() if name in texts or at not in self.numbers]
        words = dict(zip(names, self.words([self.columns[name] for name in names]), strict=True))
        candidates = [column for name, column in words.items() if name not in texts]
        if self.numbers and not self.decimal:
            if any(_cells.disputes(cell, self.mark) for cells, _ in candidates for cell in cells):
                return self._replace(numbers={}).typed(texts, numbers)
            mark = self.mark
        else:
            mark = self.decimal or _decimal_mark(candidates, self.lines)
        index = pd.Index(self.lines, name="line")
        if not words and self.matrix is not None:
            return pd.DataFrame(self.matrix[:, : len(self.columns)], index, list(self.columns), copy=False)
        typed: dict[str, Any] = {name: self.numbers.get(at) for name, at in self.columns.items()}
        for name, (cells, codes) in words.items():
            values = None if name in texts else _numbers(name, words[name], self.lines, mark, name in numbers)
            if values is None:
                known = np.array([np.nan if cell in _cells.MISSING else cell for cell in cells], object)
                typed[name] = pd.Series(known[codes], index, object)
            else:
                typed[name] = np.array([values.get(cell, np.nan) for cell in cells])[codes]
        return pd.DataFrame(typed, index)


def require_columns(columns: Collection[str], wanted: Collection[str]) -> None:
    if absent := [name for name in wanted if name not in columns]:
        some = ", ".join(map(repr, list(columns)[:20])) + ", ..." * (len(columns) > 20)
        raise ValueError(f"it has no column {absent[0]!r}. Its columns are {some}")


def split_table(content: bytes, form: Form, known_names: set[str], threads: int) -> Grid:
    text = _layout.decode(content, form.encoding)
    delimiter = _layout.find_delimiter(text) if form.delimiter is None else form.delimiter
    if len(delimiter) != 1:
        raise ValueError(f"the delimiter must be one character, but is {delimiter!r}")
    with contextlib.suppress(ValueError):
        if grid := _regular_grid(text, delimiter, form, known_names, threads):
            return grid
    return _general_grid(text, delimiter, form, known_names)


def _general_grid(text: str, delimiter: str, form: Form, known_names: set[str]) -> Grid:
    _, names, rows = _layout.find_table(_layout.split(text, delimiter), form.header, known_names)
    columns = list(zip(*(row.cells for row in rows), strict=True))

    def words(positions: list[int]) -> list[Words]:
        return [_as_words(columns[position]) for position in positions]

    lines = np.array([row.line for row in rows], np.int64)
    return Grid(_positions(names, words), lines, any(names), form.decimal, words, {}, ".")


def _regular_grid(text: str, delimiter: str, form: Form, known_names: set[str], threads: int) -> Grid | None:
    head = _layout.head(text)
    titles, names, rows = _layout.find_table(_layout.split(head, delimiter), form.header, known_names)
    mark = form.decimal or _cells.decimal_mark([cell for row in rows[:12] for cell in row.cells]) or "."
    first = rows[0].line
    start = sum(len(line.encode()) + 1 for line in head.split("\n", first - 1)[:-1])
    body = text, start, ord(delimiter), names
    found = delimiter.isascii() and _core.table_numbers(
        body, mark=ord(mark), missing=list(_cells.MISSING), threads=threads
    )
    if not found:
        return None
    lines, values, is_numeric = found
    matrix = values.reshape(-1, len(names))
    numbers = {at: column for at, column in enumerate(matrix.T) if is_numeric[at]}
    known: dict[int, Words] = {}

    def words(positions: list[int]) -> list[Words]:
        # Each call is a pass over the text, so the first takes all the columns that will be needed.
        if any(at not in known for at in positions):
            new = [
                at for at in range(len(names)) if at not in known and (at in positions or at not in numbers)
            ]
            known.update(zip(new, _core.table_words(body, new, threads=threads), strict=True))
        return [known[at] for at in positions]

    # Whether these are a row of totals, or titles and not samples, depends on all the other rows.
    if not is_numeric[0]:
        openers = {row.cells[0] for row in titles if len(row.cells) >= len(names)}
        cells, codes = words([0])[0]
        if _layout.is_total(cells[codes[-1]]) or openers.intersection(cells):
            return None
    return Grid(
        _positions(names, words), lines + first, any(names), form.decimal, words, numbers, mark, matrix
    )


def _as_words(cells: Collection[str]) -> Words:
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return list(codes), np.fromiter(map(codes.__getitem__, cells), np.uint32, len(cells))


def _positions(names: list[str], words: Callable[[list[int]], list[Words]]) -> dict[str, int]:
    width = len(names)
    # A delimiter at the end of each line makes no column.
    while not names[width - 1] and words([width - 1])[0][0] == [""]:
        width -= 1
    return {name or str(at + 1): at for at, name in enumerate(names[:width])}


def _first_of(column: Words, lines: NDArray[np.int64], accepts: Callable[[str], bool]) -> tuple[int, str]:
    """The line and the text of the first cell of some kind."""
    cells, codes = column
    code = next(code for code, cell in enumerate(cells) if accepts(cell))
    return lines[np.argmax(codes == code)], cells[code]


def _decimal_mark(columns: list[Words], lines: NDArray[np.int64]) -> str:
    if mark := _cells.decimal_mark([cell for cells, _ in columns for cell in cells]):
        return mark

    def has_comma(cell: str) -> bool:
        return _cells.disputes(cell, ".")

    line, cell = _first_of(
        next(column for column in columns if any(map(has_comma, column[0]))), lines, has_comma
    )
    raise ValueError(
        f"line {line}: the comma in {cell!r} could mark decimals or thousands. Give the decimal option"
    )


def _numbers(name: str, column: Words, lines: NDArray[np.int64], mark: str, required: bool) -> Any:
    """The value of each distinct cell, or None for a column of text."""
    cells, codes = column
    distinct = set(cells) - _cells.MISSING
    numbers = _cells.numbers_among(distinct, mark)
    if len(numbers) == len(distinct):
        return None if not required and _cells.are_codes(distinct) else numbers
    strays, counts = distinct - numbers.keys(), dict(zip(cells, np.bincount(codes).tolist(), strict=True))
    # A few words among many numbers are slips, and not categories.
    are_rare = 20 * sum(counts[cell] for cell in strays) < sum(counts[cell] for cell in numbers)
    # Fractions are seldom categories, so it takes fewer of them.
    lead = 2 if any(number % 1 for number in numbers.values()) else 4
    is_numeric = are_rare or len(numbers) > lead * len(strays)
    has_other_mark = all(map(_cells.is_number, distinct))
    # A few values such as 5% and 10% serve as categories, unless plain numbers stand among them.
    is_dressed = (numbers or len(strays) > _FEW_VALUES) and all(map(_cells.is_dressed_number, strays))
    if required or is_numeric or has_other_mark or is_dressed:
        line, cell = _first_of(column, lines, strays.__contains__)
        advice = "Correct it or empty it" + ("" if required else ", or declare the column as text")
        raise ValueError(
            f"line {line}: column {name!r} holds numbers, but {cell[:40]!r} is not one. {advice}"
        )
    return None
