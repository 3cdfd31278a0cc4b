"""What is timed: a subject has contestants, and each contestant makes the same calls."""

import functools
import itertools
import pickle
import pkgutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import scipy.sparse as sp
from inputs import Data, dense
from sklearn.utils import get_tags

OURS = "kernelrs"
PACKAGES = {OURS: "kernelrs", "scikit-learn": "sklearn", "intelex": "sklearnex"}
# Storing a model depends only on its size and form.
STORED_CASES = {"100 rows", "usual", "tenfold", "CSR"}
SAMPLED_VALUES = 48

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)


def sample(result: Any) -> dict:
    """Evenly spaced magnitudes, since the sign of an axis is arbitrary."""
    if sp.issparse(result):
        result = abs(result).sum(axis=1)
    values = np.ravel(result)
    chosen = values[np.linspace(0, len(values) - 1, min(len(values), SAMPLED_VALUES)).astype(int)]
    return {"values": [float(f"{abs(value):.7g}") for value in chosen.astype(float)]}


class Call(NamedTuple):
    name: str
    run: Callable[[], Any]
    # From what `run` returned: "values" to match a peer's, a "score" to reach a peer's, or "right".
    answer: Callable[[Any], dict] = sample


# Takes the data and the case's name. Each call is timed before the next is asked for.
Contestant = Callable[[Data, str], Iterator[Call]]


class Subject(NamedTuple):
    family: str
    # Its first word is the public name.
    name: str
    usual_rows: int
    contestants: dict[str, Contestant]
    kind: str = "classes"
    # The relative distance allowed between our values and a peer's. None if the two models differ by design.
    tolerance: float | None = 1e-3
    without: frozenset[str] = frozenset()


def find(library: str, path: str) -> Any:
    module, _, name = path.rpartition(".")
    return pkgutil.resolve_name(f"{PACKAGES[library]}.{module}:{name}")


def new(library: str, path: str, settings: Callable[[Data], dict] = lambda data: {}, **fixed: Any):
    """Builds an estimator. The import waits, so that a contestant's process loads only its own library."""
    return lambda data: find(library, path)(**fixed, **settings(data))


def function(run: Callable[[Data], Any], answer: Callable[[Any], dict] = sample) -> Contestant:
    return lambda data, case: iter([Call("call", functools.partial(run, data), answer)])


def estimator(build: Callable[[Data], Any], methods: str, is_ours: bool) -> Contestant:
    def calls(data, case):
        model = build(data)
        # An estimator that refuses CSR pays for the conversion, as its user would.
        given = dense if case == "CSR" and not get_tags(model).input_tags.sparse else lambda X: X
        first, *others = methods.split()

        def apply(method, X=data.X_test, model=model):
            if method.endswith("_"):
                return getattr(model, method)
            result = getattr(model, method)(given(X))
            if method == "radius_neighbors":
                return np.fromiter(map(len, result[1]), int)
            return result[0] if method == "kneighbors" else result

        def fit():
            return model.fit(given(data.X), data.y)

        def answer(result):
            return {"score": _score(data, result)} if first == "predict" else sample(result)

        yield Call("fit", fit, lambda _: answer(apply(first)))
        if hasattr(model, "n_samples_fit_"):
            # Our index is built by the first search.
            yield Call("fit and query", lambda: apply(first, model=fit()), answer)
        row = data.X_test[:1]
        if not first.endswith("_"):
            yield Call(first, functools.partial(apply, first), answer)
            yield Call("one row", lambda: apply(first, row), lambda _: {})
        for method in others:
            yield Call(method, functools.partial(apply, method))
        if case in STORED_CASES:
            probe = functools.partial(apply, first, data.X_test[:20])
            yield from _storing(model, is_ours, lambda copy: _are_equal(probe(copy), probe(model)))

    return calls


def _are_equal(first, second):
    return bool(np.allclose(dense(first), dense(second), rtol=1e-9, atol=1e-12, equal_nan=True))


def _score(data, predicted):
    if data.y.dtype.kind == "f":
        return float(1 - np.nanmean((predicted - data.y_test) ** 2) / data.y_test.var())
    return float(np.mean(predicted == data.y_test))


def _storing(model, is_ours, behaves_alike):
    save, load = (find(OURS, "io.save"), find(OURS, "io.load")) if is_ours else (joblib.dump, joblib.load)
    path = FOLDER / "model.krs"
    yield Call("pickle", lambda: pickle.loads(pickle.dumps(model, 5)), lambda m: {"right": behaves_alike(m)})
    drafts = (FOLDER / f"{number}.krs" for number in itertools.count())
    yield Call("save", lambda: save(model, next(drafts)), lambda _: {})
    for written in FOLDER.glob("*.krs"):
        written.unlink()
    save(model, path)
    yield Call("replace", lambda: save(model, path), lambda _: {})
    yield Call("load", lambda: load(path), lambda copy: {"right": behaves_alike(copy)})
