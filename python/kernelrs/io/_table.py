"""Tables as people save them. CleverCSV finds the dialect, and this module the header and the types."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernelrs import _parameters as rules
from kernelrs._files import FilePath, naming, read_bytes
from kernelrs.io import _cells

if TYPE_CHECKING:
    import pandas as pd

_DELIMITERS = [",", ";", "\t", "|"]
_TOTALS = {"total", "totals", "grand total", "sum"}
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 60, 1 << 16


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(
    path: FilePath,
    *,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    text_columns: Collection[str] = (),
    number_columns: Collection[str] = (),
) -> "pd.DataFrame":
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

    Returns
    -------
    DataFrame
        Columns of float64, or of `str` objects, with NaN for a missing cell. The index holds each row's line
        number.
    """
    rules.check_parameter("read_table", "decimal", decimal, rules.NONE | rules.one_of(".", ","))
    rules.check_parameter("read_table", "header", header, rules.NONE | rules.BOOLEAN)
    with naming(path):
        grid = split_table(read_bytes(path), header, delimiter, encoding, {*text_columns, *number_columns})
        return grid.typed(decimal, text_columns, number_columns)


class Grid(NamedTuple):
    """A table's cells as text."""

    columns: dict[str, list[str]]
    lines: list[int]
    has_header: bool

    def typed(self, decimal: str | None, texts: Collection[str], numbers: Collection[str]) -> "pd.DataFrame":
        import pandas as pd

        if absent := [name for name in (*texts, *numbers) if name not in self.columns]:
            raise ValueError(f"it has no column {absent[0]!r}. Its columns are {_some(self.columns)}")
        candidates = [cells for name, cells in self.columns.items() if name not in texts]
        mark, typed = decimal or _decimal_mark(candidates, self.lines), {}
        for name, cells in self.columns.items():
            values = None if name in texts else _numbers(name, cells, self.lines, mark, name in numbers)
            if values is None:
                words = [np.nan if cell in _cells.MISSING else cell for cell in cells]
                typed[name] = pd.Series(words, dtype=object)
            else:
                typed[name] = pd.Series([values.get(cell, np.nan) for cell in cells], dtype=np.float64)
        return pd.DataFrame(typed).set_axis(pd.Index(self.lines, name="line"))


def split_table(
    content: bytes, header: bool | None, delimiter: str | None, encoding: str, known_names: set[str]
) -> Grid:
    names, rows = _find_table(_split(_decode(content, encoding), delimiter), header, known_names)
    columns = list(zip(names, *(row.cells for row in rows), strict=True))
    # A delimiter at the end of each line makes no column.
    while not any(columns[-1]):
        columns.pop()
    named = {name or str(position): cells for position, (name, *cells) in enumerate(columns, 1)}
    return Grid(named, [row.line for row in rows], any(names))


def _some(names: Collection[str]) -> str:
    return ", ".join(map(repr, list(names)[:20])) + ", ..." * (len(names) > 20)


def _decode(content: bytes, encoding: str) -> str:
    advice = "Save it as CSV in UTF-8, or give its encoding, such as cp1252 or utf-16"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not {error.encoding} text. {advice}") from None
    except LookupError as error:
        raise ValueError(str(error)) from None
    if "\0" in text:
        raise ValueError(f"it holds zero bytes, so it is not {encoding} text. {advice}")
    # macOS stores an accent apart from its letter, which would make one label two.
    return unicodedata.normalize("NFC", text)


def _split(text: str, delimiter: str | None) -> list[_Row]:
    """The rows that are not empty, with their cells stripped."""
    from clevercsv import Detector

    lines = [line.strip(" ") for line in text[:_SAMPLE_CHARACTERS].splitlines() if line.strip()]
    sample = "\n".join(lines[:_SAMPLE_LINES])
    if delimiter is None:
        # The later lines lie below any title. Words hold spaces, so those separate only numbers.
        later = lines[len(lines) // 2 :]
        common = [mark for mark in _DELIMITERS if 2 * sum(mark in line for line in later) > len(later)]
        spaces = [" "] if any(map(_cells.is_number, " ".join(later).split())) else []
        dialect = (
            Detector().detect(sample, common or spaces, method="consistency") if common or spaces else None
        )
        delimiter = (dialect and dialect.delimiter) or (common or [","])[0]
    if len(delimiter) != 1:
        raise ValueError(f"the delimiter must be one character, but is {delimiter!r}")
    source = io.StringIO(text, newline=None)
    trimmed = (line.strip(" \n") + "\n" for line in source) if delimiter == " " else source
    reader, rows, line = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True), [], 1
    try:
        for cells in reader:
            if any(cells := list(map(str.strip, cells))):
                rows.append(_Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line}: a quotation mark is out of place, or a cell too long ({error})"
        ) from None
    if not rows:
        raise ValueError("it is empty")
    return rows


def _find_table(rows: list[_Row], header: bool | None, known: set[str]) -> tuple[list[str], list[_Row]]:
    """The names ("" where there is none), and the rows of data, all of one width."""
    width = max(Counter(len(row.cells) for row in rows).items(), key=lambda item: item[::-1])[0]
    rows = [
        row if len(row.cells) == width or any(row.cells[width:]) else _trimmed(row, width) for row in rows
    ]
    openers = Counter(row.cells[0] for row in rows)
    fits = (
        len(row.cells) == width and not (_is_title(row) and (not row.cells[0] or openers[row.cells[0]] == 1))
        for row in rows
    )
    start = next((at for at, is_table in enumerate(fits) if is_table), 0)
    titles, first, body = rows[:start], rows[start], rows[start + 1 :]
    if body and openers[last := body[-1].cells[0]] == 1 and last.casefold().rstrip(":") in _TOTALS:
        raise ValueError(f"line {body[-1].line} looks like a row of totals, and not a sample. Remove it")
    for row in body:
        _check_width(row, width)
    if header is None:
        header = any(map(_cells.is_text, known.intersection(first.cells))) or _is_header(first, body)
    if not header:
        for row in titles:
            if any(row.cells[1:]) or not _cells.is_text(row.cells[0]):
                _check_width(row, width)
        return [""] * width, [first, *body]
    numbered = [name or str(position) for position, name in enumerate(first.cells, 1)]
    if repeated := [name for name, count in Counter(numbered).items() if count > 1]:
        raise ValueError(f"line {first.line}: two columns are named {repeated[0]!r}")
    # Files that were joined repeat their header.
    if not (body := [row for row in body if row.cells != first.cells]):
        raise ValueError("it has a header, but no rows")
    return first.cells, body


def _trimmed(row: _Row, width: int) -> _Row:
    return _Row(row.line, row.cells[:width])


def _is_title(row: _Row) -> bool:
    """A spreadsheet pads a title to the table's width."""
    filled = [cell for cell in row.cells if cell]
    is_sparse = len(filled) == 1 or 2 * len(filled) < len(row.cells)
    return len(row.cells) > 1 and not row.cells[-1] and is_sparse and _cells.is_text(filled[0])


def _check_width(row: _Row, width: int) -> None:
    if len(row.cells) != width:
        raise ValueError(f"line {row.line} has {len(row.cells)} cells, but most rows have {width}")


def _is_header(first: _Row, body: list[_Row]) -> bool:
    """A header has words above numbers. Without numbers, its words appear nowhere below."""
    numeric, unique = [], []
    for top, *cells in zip(first.cells, *(row.cells for row in body[:1000]), strict=True):
        present = [cell for cell in cells if cell not in _cells.MISSING]
        if 2 * sum(map(_cells.is_number, present)) > len(present):
            numeric.append(top)
        elif present:
            unique.append(top not in present and 10 * len(set(present)) <= len(present))
    counts_columns = first.cells == [str(position) for position in range(max(3, len(first.cells)))]
    words = sum(map(_cells.is_text, numeric))
    has_fractions = any(_cells.is_number(cell) and "." in cell for row in body[:1000] for cell in row.cells)
    if (counts_columns and has_fractions) or 2 * words > len(numeric):
        return True
    if not numeric:
        recurs = any(a == b != "" for row in body for a, b in zip(row.cells, first.cells, strict=True))
        return not recurs and not any(map(_cells.is_number, first.cells))
    if words or counts_columns or (unique and all(unique)):
        raise ValueError(f"line {first.line} could be a header or data. Say which, with the header option")
    return False


def _decimal_mark(columns: list[list[str]], lines: list[int]) -> str:
    if mark := _cells.decimal_mark(cell for cells in columns for cell in set(cells)):
        return mark
    pairs = (pair for cells in columns for pair in zip(lines, cells, strict=True))
    line, cell = next((line, cell) for line, cell in pairs if "," in cell and _cells.is_number(cell))
    raise ValueError(
        f"line {line}: the comma in {cell!r} could mark decimals or thousands. Give the decimal option"
    )


def _numbers(name: str, cells: list[str], lines: list[int], mark: str, required: bool) -> Any:
    """The value of each distinct cell, or None for a column of text."""
    distinct = set(cells) - _cells.MISSING
    numbers = _cells.numbers_among(distinct, mark)
    if len(numbers) == len(distinct):
        return None if not required and _cells.are_codes(distinct) else numbers
    strays = distinct - numbers.keys()
    # A few words among many numbers are slips, and not categories.
    are_rare = 20 * sum(cell in strays for cell in cells) < sum(cell in numbers for cell in cells)
    is_numeric = are_rare or len(numbers) > 4 * len(strays)
    has_other_mark = all(map(_cells.is_number, distinct))
    if required or is_numeric or has_other_mark:
        line, cell = next(pair for pair in zip(lines, cells, strict=True) if pair[1] in strays)
        advice = "Correct it or empty it" + ("" if required else ", or declare the column as text")
        raise ValueError(
            f"line {line}: column {name!r} holds numbers, but {cell[:40]!r} is not one. {advice}"
        )
    return None
