"""Finds a table in text as people save it: its delimiter, the titles above it, its header and its rows."""

import csv
import io
import re
import unicodedata
from collections import Counter
from typing import NamedTuple

from kernelrs.io import _cells

# The rows that decide whether the one above them is a header.
_JUDGED_ROWS = 100
_TITLE_LINES = 20
_DELIMITERS = [",", ";", "\t", "|"]
_TOTALS = {"total", "totals", "grand total", "sum"}
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 60, 1 << 16


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    titles: list[Row]
    # "" for a column without a name.
    names: list[str]
    # As wide as the names.
    rows: list[Row]


def decode(content: bytes, encoding: str) -> str:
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
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # macOS stores an accent apart from its letter, which would make one label two.
    return unicodedata.normalize("NFC", text)


def head(text: str) -> str:
    """Enough whole lines to show the layout: some for titles, and more if they are short."""
    end = 0
    for number, line in enumerate(re.finditer(r".+", text)):
        if number >= _TITLE_LINES + (_JUDGED_ROWS if end < _SAMPLE_CHARACTERS else 0):
            break
        end = line.end()
    return text[:end]


def find_delimiter(text: str) -> str:
    lines = [line.strip(" ") for line in text[:_SAMPLE_CHARACTERS].splitlines() if line.strip()]
    # The later lines lie below any title. Words hold spaces, so those separate only numbers.
    later = lines[len(lines) // 2 :][:_SAMPLE_LINES]
    common = [mark for mark in _DELIMITERS if 2 * sum(mark in line for line in later) > len(later)]
    if len(common) == 1 or not (common or any(map(_cells.is_number, " ".join(later).split()))):
        return (common or [","])[0]
    from clevercsv import Detector

    dialect = Detector().detect("\n".join(lines[:_SAMPLE_LINES]), common or [" "], method="consistency")
    return (dialect and dialect.delimiter) or (common or [","])[0]


def split(text: str, delimiter: str) -> list[Row]:
    """The rows that are not empty, with their cells stripped."""
    source = io.StringIO(text)
    trimmed = (line.strip(" \n") + "\n" for line in source) if delimiter == " " else source
    reader, rows, line = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True), [], 1
    try:
        for cells in reader:
            if any(cells := list(map(str.strip, cells))):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line}: a quotation mark is out of place, or a cell too long ({error})"
        ) from None
    if not rows:
        raise ValueError("it is empty")
    return rows


def find_table(rows: list[Row], header: bool | None, known: set[str]) -> Layout:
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
    if body and openers[last := body[-1].cells[0]] == 1 and is_total(last):
        raise ValueError(f"line {body[-1].line} looks like a row of totals, and not a sample. Remove it")
    for row in body:
        _check_width(row, width)
    if header is None:
        header = any(map(_cells.is_text, known.intersection(first.cells))) or _is_header(
            first, body[:_JUDGED_ROWS]
        )
    if not header:
        for row in titles:
            if any(row.cells[1:]) or not _cells.is_text(row.cells[0]):
                _check_width(row, width)
        return Layout(titles, [""] * width, [first, *body])
    numbered = [name or str(position) for position, name in enumerate(first.cells, 1)]
    if repeated := [name for name, count in Counter(numbered).items() if count > 1]:
        raise ValueError(f"line {first.line}: two columns are named {repeated[0]!r}")
    # Files that were joined repeat their header.
    if not (body := [row for row in body if row.cells != first.cells]):
        raise ValueError("it has a header, but no rows")
    return Layout(titles, first.cells, body)


def is_total(opener: str) -> bool:
    return opener.casefold().rstrip(":") in _TOTALS


def _trimmed(row: Row, width: int) -> Row:
    return Row(row.line, row.cells[:width])


def _is_title(row: Row) -> bool:
    """A spreadsheet pads a title to the table's width."""
    filled = [cell for cell in row.cells if cell]
    is_sparse = len(filled) == 1 or 2 * len(filled) < len(row.cells)
    return len(row.cells) > 1 and not row.cells[-1] and is_sparse and _cells.is_text(filled[0])


def _check_width(row: Row, width: int) -> None:
    if len(row.cells) != width:
        raise ValueError(f"line {row.line} has {len(row.cells)} cells, but most rows have {width}")


def _is_header(first: Row, body: list[Row]) -> bool:
    """A header has words above numbers. Without numbers, its words appear nowhere below."""
    numeric, unique = [], []
    words, others = 0, len(first.cells) - sum(map(_cells.is_text, first.cells))
    for top, *cells in zip(first.cells, *(row.cells for row in body), strict=True):
        present = [cell for cell in cells if cell not in _cells.MISSING]
        if _cells.are_mostly_numbers(present):
            numeric.append(top)
            # The other columns cannot outvote so many.
            if (words := words + _cells.is_text(top)) > others:
                return True
        elif present:
            unique.append(top not in present and 10 * len(set(present)) <= len(present))
    counts_columns = first.cells == [str(position) for position in range(max(3, len(first.cells)))]
    fractions = (_cells.is_number(cell) and "." in cell for row in body for cell in row.cells)
    if (counts_columns and any(fractions)) or 2 * words > len(numeric):
        return True
    if not numeric:
        recurs = any(a == b != "" for row in body for a, b in zip(row.cells, first.cells, strict=True))
        return not recurs and not any(map(_cells.is_number, first.cells))
    if words or counts_columns or (unique and all(unique)):
        raise ValueError(f"line {first.line} could be a header or data. Say which, with the header option")
    return False
