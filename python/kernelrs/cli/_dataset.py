"""A raw file as a learning problem: its target, task, usable columns and groups."""

import math
import re
import warnings
from argparse import Namespace
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import get_scorer_names
from sklearn.preprocessing import OneHotEncoder

from kernelrs._files import naming, read_bytes
from kernelrs._libsvm.rows import parse_rows
from kernelrs._threads import thread_count
from kernelrs.cli._terminal import say
from kernelrs.io._libsvm_data import to_sparse
from kernelrs.io._table import Form, Grid, require_columns, split_table
from kernelrs.model_selection._compare import judge_task

_LIBSVM_LINE = re.compile(
    rb"(?:\A\xef\xbb\xbf|^|\r)[ \t]*[-+.\deE]+[ \t]+(?:qid|\d+):[-+.\deE]+(?:\s|$)", re.M
)
_MOST_CATEGORIES = 100
# Rows repeat by chance if no feature has more values than this, and each combination has this many rows.
_FEW_VALUES, _ROWS_PER_COMBINATION = 20, 5


class Dataset(NamedTuple):
    # A data frame or a CSR matrix.
    X: Any
    y: NDArray[Any]
    task: str
    scoring: str
    # A number per row, or None if the rows are independent.
    groups: NDArray[Any] | None
    # What `predict` needs to read another table: "target", "columns" and "text". Empty for a LIBSVM file.
    schema: dict[str, Any]

    def encoder(self) -> ColumnTransformer | None:
        """Turns a table into numbers."""
        if not self.schema:
            return None
        texts = [name for name in self.X if name in self.schema["text"]]
        numbers = [name for name in self.X if name not in texts]
        categories = OneHotEncoder(
            handle_unknown="infrequent_if_exist", max_categories=_MOST_CATEGORIES, sparse_output=False
        )
        medians = SimpleImputer(strategy="median", keep_empty_features=True)
        return ColumnTransformer([("numbers", medians, numbers), ("text", categories, texts)])


def schema_in(notes: dict[str, Any]) -> dict[str, Any]:
    """The schema that `tune` saved, or nothing. A user's own notes may have the same key."""
    schema = notes.get("table")
    return schema if isinstance(schema, dict) and schema.keys() >= {"target", "columns", "text"} else {}


def is_libsvm(content: bytes) -> bool:
    return bool(_LIBSVM_LINE.search(content[: 1 << 16]))


def read_grid(content: bytes, options: Namespace, known_names: Collection[str]) -> Grid:
    delimiter = "\t" if options.delimiter == r"\t" else options.delimiter
    form = Form(options.header, delimiter, options.decimal, options.encoding)
    return split_table(content, form, set(known_names), thread_count(options.threads))


def load_dataset(options: Namespace) -> Dataset:
    """Also prints each choice that it makes."""
    if options.scoring and options.scoring not in get_scorer_names():
        raise ValueError(f"--scoring must be one of {', '.join(get_scorer_names())}")
    with naming(options.data):
        content = read_bytes(options.data)
        X, y, groups, schema = (_from_libsvm if is_libsvm(content) else _from_table)(content, options)
        target = f"column {schema['target']!r}" if schema else "the label"
        values, counts = np.unique(y, return_counts=True)
        task = options.task or judge_task(values, counts)
        if len(values) < 2:
            raise ValueError(f"{target} needs at least two different values")
        if task == "regression" and y.dtype.kind != "f":
            raise ValueError(f"{target} holds text, so it cannot be the target of a regression")
        if task == "classification" and 2 * len(values) > len(y):
            raise ValueError(
                f"{target} has {len(values)} classes in {len(y)} rows. Is it the right --target?"
            )
    if task == "classification" and y.dtype.kind == "f":
        y = y.astype(str if (values % 1).any() or abs(values).max() > 2**53 else np.int64)
    if y.dtype.kind == "U":
        _warn_of_near_labels(np.unique(y).tolist())
    scoring = options.scoring or ("accuracy" if task == "classification" else "r2")
    say(f"Data: {X.shape[0]} rows, {X.shape[1]} features")
    kind = "classes" if task == "classification" else "different values"
    say(f"Task: {task} of {target} ({len(values)} {kind}), scored by {scoring}")
    return Dataset(X, y, task, scoring, _joined_groups(X, groups), schema)


def _warn_of_near_labels(labels: list[str]) -> None:
    firsts: dict[str, str] = {}
    for label in labels:
        if (first := firsts.setdefault(label.casefold().rstrip("."), label)) != label:
            warnings.warn(f"{first!r} and {label!r} count as different classes.", stacklevel=1)


def _from_libsvm(content: bytes, options: Namespace) -> tuple[Any, NDArray[Any], Any, dict[str, Any]]:
    if options.target or options.drop or options.text or options.groups not in (None, "qid"):
        raise ValueError("a LIBSVM file has no named columns. Its only groups are --groups qid")
    rows, queries = parse_rows(content, 1, thread_count(options.threads))
    if options.groups and len(queries) != len(rows.leading):
        raise ValueError("not every line has a qid")
    X = to_sparse(rows)
    X.eliminate_zeros()
    return X, rows.labels, queries if options.groups else None, {}


def _from_table(content: bytes, options: Namespace) -> tuple[Any, NDArray[Any], Any, dict[str, Any]]:
    named = [name for name in (options.target, options.groups, *options.drop, *options.text) if name]
    grid = read_grid(content, options, named)
    names = list(grid.columns)

    def resolve(name: str) -> str:
        if name not in names and name.isdecimal() and 1 <= int(name) <= len(names):
            return names[int(name) - 1]
        require_columns(names, [name])
        return name

    reasons = {resolve(name): "as asked" for name in options.drop}
    reasons |= {resolve(options.groups): "it gives the groups"} if options.groups else {}
    target = resolve(options.target or next((name for name in names[::-1] if name not in reasons), names[-1]))
    if target in reasons:
        raise ValueError(f"column {target!r} cannot be the target and also be dropped or give the groups")
    table = grid.typed([*map(resolve, options.text), *reasons], ())
    if unlabelled := int(table[target].isna().sum()):
        say(f"Dropped {unlabelled} rows with no {target!r}")
        table = table[table[target].notna()]
    check_finite(table)
    features = []
    for name in (name for name in names if name != target):
        if reason := reasons.get(name) or _why_useless(name, table[name]):
            say(f"Dropped column {name!r}: {reason}")
        else:
            features.append(name)
    if not features:
        raise ValueError(f"no column is left from which to predict {target!r}")
    # A row without a group is a group of its own.
    codes = table[resolve(options.groups)].factorize()[0] if options.groups else None
    groups = None if codes is None else np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    text = [name for name in (*features, target) if table[name].dtype.kind != "f"]
    y = table[target].to_numpy(str if target in text else float)
    return table[features], y, groups, {"target": target, "columns": names, "text": text}


def check_finite(table: Any) -> None:
    for name, column in table.items():
        if column.dtype.kind == "f" and len(lines := table.index[np.isinf(column)]):
            raise ValueError(f"line {lines[0]}: column {name!r} is infinite")


def _why_useless(name: str, column: Any) -> str | None:
    present, distinct = column.dropna(), column.nunique()
    if distinct == 0:
        return "it is empty"
    if distinct == 1 and (len(present) == len(column) or column.dtype.kind == "f"):
        return "it is constant"
    if column.dtype.kind != "f":
        return "it is text that seldom repeats" if 2 * distinct > max(len(present), 10) else None
    # In a file that is sorted by class, such a column would give the answer away.
    is_key = distinct == len(column) > 2 and not (present % 1).any()
    counts_up = is_key and present.is_monotonic_increasing and present.diff().median() == 1
    return "it numbers the rows" if counts_up or (is_key and re.search(r"(?i)(^|[\W_])id$", name)) else None


def _repeats_by_chance(X: Any, n_distinct: int) -> bool:
    """Then new rows will equal known ones too, and keeping copies together would understate a score."""
    most = X.shape[0] / _ROWS_PER_COMBINATION
    if n_distinct > most:
        return False
    if isinstance(X, sp.csr_array):
        stored = np.unique(np.column_stack([X.indices, X.data]), axis=0)[:, 0]
        has_zero = np.unique(X.indices, return_counts=True)[1] < X.shape[0]
        n_values = (np.unique(stored, return_counts=True)[1] + has_zero).tolist()
    else:
        n_values = X.nunique(dropna=False).tolist()
    return bool(max(n_values, default=0) <= _FEW_VALUES and math.prod(n_values) <= most)


def _joined_groups(X: Any, given: NDArray[Any] | None) -> NDArray[Any] | None:
    """Rows share a group if they are identical, or were given the same one, or are linked by such steps."""
    if isinstance(X, sp.csr_array):
        seen: dict[bytes, int] = {}
        parts = zip(np.split(X.indices, X.indptr[1:-1]), np.split(X.data, X.indptr[1:-1]), strict=True)
        copies = np.array([seen.setdefault(a.tobytes() + b.tobytes(), len(seen)) for a, b in parts])
    else:
        copies = X.reset_index(drop=True).groupby(list(X), dropna=False, sort=False).ngroup().to_numpy()
    n = len(copies)
    if _repeats_by_chance(X, 1 + int(copies.max())):
        say("The features have few combinations, so identical rows count as independent")
        return given
    if repeats := n - 1 - copies.max():
        say(f"{repeats} rows repeat an earlier one, and stay with it in every split")
    if given is None:
        return copies if repeats else None
    links = sp.coo_array((np.ones(n), (copies, n + np.unique(given, return_inverse=True)[1])), (2 * n, 2 * n))
    joined: NDArray[Any] = connected_components(links, directed=False)[1][copies]
    return joined
