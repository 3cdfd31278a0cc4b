"""`kernelrs predict` with a `.krs` model: from a table or a LIBSVM file to a CSV."""

import contextlib
import csv
import io
import itertools
import re
import warnings
from argparse import Namespace
from typing import Any

import numpy as np
import threadpoolctl
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from kernelrs._files import naming, read_bytes
from kernelrs._inside import final_estimator
from kernelrs._libsvm.rows import parse_rows
from kernelrs._threads import thread_count
from kernelrs.cli._dataset import check_finite, is_libsvm, read_grid, schema_in
from kernelrs.cli._terminal import accuracy_line, regression_lines
from kernelrs.io import load, read_metadata
from kernelrs.io._layout import decode
from kernelrs.io._libsvm_data import to_sparse
from kernelrs.io._table import Grid

# A spreadsheet would run these as formulas, or turn them into numbers or dates.
_MISREAD = re.compile(r"\s*[-=+@].*|[\t\r].*|[\d\s.,:/%eE+-]*\d[\d\s.,:/%-]*", re.S)
_NO_CELLS = re.compile(r'(""|[\s,;|])*')


def predict(options: Namespace) -> tuple[str, list[str]]:
    """The output file and the report."""
    model, schema = load(options.model), schema_in(read_metadata(options.model))
    if not hasattr(model, "predict") or not hasattr(model, "n_features_in_"):
        raise ValueError(f"{options.model}: the model is not fitted on columns, or does not predict")
    if options.probability and not hasattr(model, "predict_proba"):
        raise ValueError("the model has no probability estimates. Tune it with -b 1")
    with naming(options.data):
        content = read_bytes(options.data)
        if is_libsvm(content):
            (X, truth), empty_rows = _from_libsvm(content, model, thread_count(options.threads)), []
        else:
            grid = read_grid(content, options, getattr(model, "feature_names_in_", ()))
            X, truth = _from_table(grid, model, schema)
            empty_rows = _empty_rows(grid, content, options.encoding)
    with threadpoolctl.threadpool_limits(options.threads):
        predictions = np.asarray(model.predict(X))
        probabilities = model.predict_proba(X) if options.probability else np.empty((len(predictions), 0))
    outputs, name = predictions.reshape(len(predictions), -1), schema.get("target", "prediction")
    names = [name] if predictions.ndim == 1 else [f"{name} {k + 1}" for k in range(outputs.shape[1])]
    names += [f"P({label})" for label in model.classes_] if options.probability else []
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_as_cell, names))
    rows = ([*map(_as_cell, a), *b] for a, b in zip(outputs.tolist(), probabilities.tolist(), strict=True))
    # Without the empty rows, later predictions would stand beside the wrong samples.
    for start, end in itertools.pairwise([0, *empty_rows]):
        writer.writerows(itertools.islice(rows, end - start))
        writer.writerow([""] * len(names))
    writer.writerows(rows)
    return text.getvalue(), [] if truth is None or predictions.ndim > 1 else _report(
        model, truth, predictions
    )


def _as_cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _MISREAD.fullmatch(value) else value


def _from_libsvm(content: bytes, model: Any, threads: int) -> tuple[Any, NDArray[Any]]:
    if hasattr(model, "feature_names_in_"):
        raise ValueError("it is a LIBSVM file, but the model needs a table with named columns")
    rows, width = parse_rows(content, 1, threads)[0], model.n_features_in_
    if rows.width > width:
        warnings.warn(f"the model has {width} features, so higher indices are ignored.", stacklevel=1)
    X = to_sparse(rows, max(width, rows.width))[:, :width]
    saw_dense = isinstance(getattr(final_estimator(model), "support_vectors_", None), np.ndarray)
    return X if get_tags(model).input_tags.sparse and not saw_dense else X.toarray(), rows.labels


def _empty_rows(grid: Grid, content: bytes, encoding: str) -> list[int]:
    """For each row of empty cells that the reader skipped, the number of samples before it."""
    if grid.lines[-1] == len(grid.lines) + grid.has_header:
        return []
    lines, first = decode(content, encoding).split("\n"), int(grid.lines[0])
    while first > 1 and _NO_CELLS.fullmatch(lines[first - 2]):
        first -= 1
    skipped = np.setdiff1d(np.arange(first, grid.lines[-1]), grid.lines, assume_unique=True)
    empty = [line for line in skipped if lines[line - 1].strip(" ") and _NO_CELLS.fullmatch(lines[line - 1])]
    return list(np.searchsorted(grid.lines, empty))


def _from_table(grid: Grid, model: Any, schema: dict[str, Any]) -> tuple[Any, Any]:
    """The samples, and the target if the table has it."""
    features = list(getattr(model, "feature_names_in_", ()))
    is_named = bool(features)
    if not is_named:
        features = [f"feature {k + 1}" for k in range(model.n_features_in_)]
    target = schema.get("target", "the target")
    if not (is_named and grid.has_header):
        grid = _named_by_position(grid, schema.get("columns", [*features, target]), target)
    if absent := [name for name in features if name not in grid.columns]:
        raise ValueError(f"it lacks the model's columns {', '.join(map(repr, absent))}")
    wanted = [name for name in (*features, target) if name in grid.columns]
    texts = [name for name in wanted if name in schema.get("text", ())]
    numbers = [name for name in features if name not in texts and (schema or not is_named)]
    table = grid._replace(columns={name: grid.columns[name] for name in wanted}).typed(texts, numbers)
    check_finite(table)
    X = table[features] if is_named else table[features].to_numpy()
    return X, table[target].to_numpy() if target in wanted else None


def _named_by_position(grid: Grid, names: list[str], target: str) -> Grid:
    """The training file's columns, with or without its target."""
    if len(grid.columns) == len(names) - 1:
        names = [name for name in names if name != target]
    if len(grid.columns) != len(names):
        raise ValueError(
            f"its {len(grid.columns)} columns have no names to match, so it needs the {len(names)} of the "
            "training data, or all but the target"
        )
    return grid._replace(columns=dict(zip(names, grid.columns.values(), strict=True)))


def _comparable(truth: NDArray[Any], predictions: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """As numbers if the file's labels were read as such, since "1" is not "1.0". Otherwise as text."""
    if truth.dtype.kind == "f":
        with contextlib.suppress(ValueError):
            return truth, predictions.astype(float)
    return truth.astype(str), predictions.astype(str)


def _report(model: Any, truth: NDArray[Any], predictions: NDArray[Any]) -> list[str]:
    is_known = truth == truth
    truth, predictions = truth[is_known], predictions[is_known]
    if len(truth) and is_classifier(model):
        return [accuracy_line(*_comparable(truth, predictions))]
    if len(truth) and is_regressor(model) and truth.dtype.kind == "f":
        return [f"{line} (regression)" for line in regression_lines(truth, predictions)]
    return []
