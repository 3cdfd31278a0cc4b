"""`kernelrs tune`: from a raw file to a tuned model with its preprocessing."""

import sys
from argparse import Namespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import get_scorer

from kernelrs.cli._dataset import Dataset, load_dataset
from kernelrs.cli._terminal import check_destination, say
from kernelrs.io import save
from kernelrs.model_selection import AutoSVC, AutoSVR

# One group in this many is kept from the search.
_HOLD_OUT = 5


def run(options: Namespace) -> None:
    check_destination(options.model, options.data)
    data = load_dataset(options)
    is_held_out = _held_out(data, options.seed)
    trial = _search(data, ~is_held_out, options)
    score = float(get_scorer(data.scoring)(trial, data.X[is_held_out], data.y[is_held_out]))
    say(f"Held-out {data.scoring}: {score:.4f} on {is_held_out.sum()} rows that the search never saw")
    model = _search(data, np.ones(len(data.y), bool), options)
    chosen = ", ".join(f"{name} = {value:.4g}" for name, value in model.best_params_.items())
    notes = {
        "task": data.task,
        "scoring": data.scoring,
        "held_out_score": score if np.isfinite(score) else None,
    }
    save(model, options.model, metadata=notes | ({"table": data.schema} if data.schema else {}))
    say(f"Tuned again on all rows: {chosen}")
    say(f"Saved {options.model}")


def _held_out(data: Dataset, seed: int) -> NDArray[np.bool_]:
    """Whole groups, spread evenly over the target's values."""
    groups = np.arange(len(data.y)) if data.groups is None else data.groups
    names, firsts = np.unique(groups, return_index=True)
    if len(names) < 2 * _HOLD_OUT:
        raise ValueError(f"tuning needs {2 * _HOLD_OUT} different rows or groups, but there are {len(names)}")
    order = np.random.default_rng(seed).permutation(len(names))
    if data.task == "classification":
        order = order[data.y[firsts[order]].argsort(kind="stable")]
    return np.isin(groups, names[order[_HOLD_OUT - 1 :: _HOLD_OUT]])


def _search(data: Dataset, rows: NDArray[np.bool_], options: Namespace) -> Any:
    search = (AutoSVC if data.task == "classification" else AutoSVR)(
        scoring=options.scoring,
        preprocessor=data.encoder(),
        max_time=options.max_time and options.max_time / 2,
        random_state=options.seed,
        n_jobs=options.threads,
        verbose=sys.stderr.isatty(),
    )
    if data.task == "classification":
        needs_probabilities = any(part in data.scoring for part in ("log_loss", "brier", "auc_ov"))
        search.set_params(probability=options.probability or needs_probabilities)
    search.fit(data.X[rows], data.y[rows], groups=None if data.groups is None else data.groups[rows])
    # Neither belongs to the model, which may be applied on another machine.
    search.set_params(verbose=False, n_jobs=None).best_estimator_[-1].set_params(n_jobs=None)
    return search
