"""Lays cells out as scikit-learn's `cv_results_`."""

import warnings
from collections import Counter
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import FitFailedWarning

from kernelrs._validation import Doubles
from kernelrs.model_selection._engine import Cell
from kernelrs.model_selection._folds import Parameters


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def report_failures(cells: Sequence[Cell], error_score: float) -> None:
    """Code written for scikit-learn matches the first words of these messages."""
    reasons = Counter(describe(cell.fit_error) for cell in cells if cell.fit_error)
    details = "".join(f"\n{count} with {reason}" for reason, count in reasons.items())
    if reasons.total() == len(cells):
        raise ValueError(f"All the {len(cells)} fits failed:{details}")
    if reasons:
        message = (
            f"{reasons.total()} fits failed out of a total of {len(cells)}, and score {error_score}:{details}"
        )
        warnings.warn(message, FitFailedWarning, stacklevel=4)


def cv_results(
    settings: Sequence[Parameters],
    cells: Sequence[Cell],
    names: Sequence[str],
    n_parts: int,
    error_score: Any,
) -> dict[str, Any]:
    """`names` are those of the scores, and there are two parts if the training rows were scored."""
    cells = sorted(cells, key=lambda cell: cell[:2])
    results: dict[str, Any] = {}

    def summarise(key: str, values: list[float]) -> Doubles:
        table = np.array(values, dtype=np.float64).reshape(len(settings), -1)
        if not key.endswith("_time") or key.startswith(("test_", "train_")):
            results.update({f"split{split}_{key}": column for split, column in enumerate(table.T)})
        results[f"mean_{key}"], results[f"std_{key}"] = table.mean(axis=1), table.std(axis=1)
        return np.asarray(results[f"mean_{key}"])

    summarise("fit_time", [cell.fit_seconds for cell in cells])
    summarise("score_time", [cell.score_seconds for cell in cells])
    for name in dict.fromkeys(name for parameters in settings for name in parameters):
        results[f"param_{name}"] = _column(settings, name)
    results["params"] = list(settings)
    for name in names:
        for part, side in enumerate(["test", "train"][:n_parts]):
            values = [
                _number(cell.scores[part], name, error_score) if cell.scores else error_score
                for cell in cells
            ]
            means = summarise(f"{side}_{name}", values)
            if not np.isfinite(means).all():
                warnings.warn(f"One or more of the {side} scores are non-finite: {means}", stacklevel=4)
            if side == "test":
                losses = np.where(np.isnan(means), np.inf, -means)
                results[f"rank_test_{name}"] = (1 + np.searchsorted(np.sort(losses), losses)).astype(np.int32)
    return results


def _number(score: Any, name: str, error_score: Any) -> Any:
    score = score[name] if isinstance(score, dict) else score
    # A scorer of several metrics gives a failure's traceback in place of its number.
    if isinstance(score, Exception | str):
        reason = score if isinstance(score, str) else describe(score)
        warnings.warn(f"Scoring failed, so the score is {error_score}. {reason}", stacklevel=2)
        return error_score
    score = score.item() if getattr(score, "size", None) == 1 else score
    if not isinstance(score, Number):
        raise ValueError(f"scoring must return a number, got {score!r} instead.")
    return score


def _column(settings: Sequence[Parameters], name: str) -> NDArray[Any]:
    """Masked where a candidate lacks the parameter, and numeric if all its values are."""
    given = {index: parameters[name] for index, parameters in enumerate(settings) if name in parameters}
    is_numeric = all(isinstance(value, Number | np.bool_) for value in given.values())
    dtype = np.array(list(given.values())).dtype if is_numeric else object
    column: NDArray[Any] = np.ma.MaskedArray(np.empty(len(settings), dtype), mask=True)
    for index, value in given.items():
        column[index] = value
    return column
