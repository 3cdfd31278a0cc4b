"""Tells numbers from text in a table's cells, with either decimal mark."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

MISSING = frozenset(["", "?", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"])

_MINUS = "\N{MINUS SIGN}"
_GROUPING = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_DRESS = f"()-{_MINUS} %$\N{EURO SIGN}\N{POUND SIGN}\N{YEN SIGN}"
_OTHER = {".": ",", ",": "."}


def _pattern(mark: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_GROUPING}]\d{{3}})+"
    finite = rf"(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    return re.compile(rf"[-+{_MINUS}]?(?:{finite}|[iI]nf)", re.ASCII)


_NUMBER = {mark: _pattern(mark) for mark in _OTHER}
_TO_PYTHON = {mark: str.maketrans(mark + _MINUS, ".-", other + _GROUPING) for mark, other in _OTHER.items()}
# A code such as 007 would lose its zeros as a number, and a very long one its last digits.
_CODE = re.compile(r"0\d+|\d{16,}")


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_dressed_number(cell: str) -> bool:
    """Whether it is a number but for a currency, a percent sign, an accountant's minus or wide digits."""
    return is_number(unicodedata.normalize("NFKC", cell).strip(_DRESS))


def are_mostly_numbers(cells: Sequence[str]) -> bool:
    """Judges by a dozen of them, spread evenly."""
    some = cells[:: 1 + len(cells) // 12]
    return 2 * sum(map(is_number, some)) > len(some)


def disputes(cell: str, mark: str) -> bool:
    """Whether the cell is a number that holds the other decimal mark."""
    return _OTHER[mark] in cell and is_number(cell)


def is_text(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


def numbers_among(cells: Iterable[str], mark: str) -> dict[str, float]:
    """The value of each cell that is a number."""
    return {cell: float(cell.translate(_TO_PYTHON[mark])) for cell in filter(_NUMBER[mark].fullmatch, cells)}


def are_codes(cells: Iterable[str]) -> bool:
    return all(map(str.isdecimal, cells)) and any(map(_CODE.fullmatch, cells))


def decimal_mark(cells: Sequence[str]) -> str | None:
    """A point, unless some number can only have a decimal comma. None if every comma could be either."""
    if not any(is_number(cell) for cell in cells if "," in cell):
        return "."
    only = {
        mark: sum(
            not _NUMBER[other].fullmatch(cell)
            for cell in cells
            if mark in cell and _NUMBER[mark].fullmatch(cell)
        )
        for mark, other in _OTHER.items()
    }
    return None if not any(only.values()) else max(only, key=only.__getitem__)
