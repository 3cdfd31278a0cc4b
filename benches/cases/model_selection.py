"""Grid searches and leave-one-out."""

import functools
import importlib

import numpy as np
from datasets import load
from sklearn import model_selection
from sklearn.calibration import CalibratedClassifierCV
from table import Case, Trial, WrongAnswer

from kernelrs import model_selection as ours
from kernelrs import neighbors, svm

GRID = {"C": np.logspace(-1, 3, 5), "gamma": np.logspace(-4, 0, 5)}
MODULES = {"kernelrs": "kernelrs.svm", "sklearn": "sklearn.svm", "intelex": "sklearnex.svm"}
PEERS = ("sklearn", "intelex-f32", "intelex-f64")


def svm_grid(source, calibrated, folder, contestant):
    """The cold contestant is our SVC in scikit-learn's search. Its own SVC gets a process per core."""
    library, _, variant = contestant.partition("-")
    data = load(folder, *source).astype(np.float32 if variant == "f32" else np.float64)
    model, grid = importlib.import_module(MODULES[library]).SVC(cache_size=2000), GRID
    if calibrated:
        model = CalibratedClassifierCV(model, ensemble=False)
        grid = {f"estimator__{name}": values for name, values in GRID.items()}
    searches = ours if contestant == "kernelrs" else model_selection
    search = searches.GridSearchCV(model, grid, n_jobs=-1 if library == "sklearn" else None)

    def check(search):
        scores = search.cv_results_["mean_test_score"]
        return f"best {scores.max():.4f} at cell {scores.argmax()}, mean {scores.mean():.5f}"

    return Trial(lambda: search.fit(data.X, data.y), check)


def neighbor_grid(folder, contestant):
    data = load(folder, "fashion", 20_000).astype(np.float32)
    counts = [5] if contestant == "kernelrs-one-k" else range(1, 31)
    search = ours.GridSearchCV(neighbors.KNeighborsClassifier(), {"n_neighbors": counts})
    return Trial(lambda: search.fit(data.X, data.y), lambda search: f"best {search.best_score_:.4f}")


def leave_one_out(name, folder, contestant):
    """The other contestant makes every twentieth of the 2,000 refits, so its time counts twenty times."""
    X, y, *_ = load(folder, name, 2000)
    model, rows = svm.SVC(C=10, gamma=1 / X.shape[1]), np.arange(0, len(y), 20)

    def refits():
        return [model.fit(np.delete(X, row, 0), np.delete(y, row)).predict(X[[row]])[0] for row in rows]

    def check(predictions):
        if wrong := np.count_nonzero(predictions[rows] != refits()):
            raise WrongAnswer(f"{wrong} predictions differ from refits")
        return f"accuracy {np.mean(predictions == y):.4f}"

    if contestant == "kernelrs-refits":
        return Trial(refits, lambda _: f"for {len(rows)} of {len(y)} refits")
    return Trial(lambda: ours.leave_one_out(model, X, y), check)


OURS = ("kernelrs", "kernelrs-cold")
CASES = [
    Case("grid", "spam", OURS + PEERS, functools.partial(svm_grid, ("spam",), False)),
    Case("grid", "usps 2k", OURS + PEERS, functools.partial(svm_grid, ("usps", 2000), False)),
    Case(
        "calibrated grid", "spam 1k", ("kernelrs", *PEERS), functools.partial(svm_grid, ("spam", 1000), True)
    ),
    Case("k grid", "fashion 20k", ("kernelrs", "kernelrs-one-k"), neighbor_grid),
    *(
        Case("leave-one-out", name, ("kernelrs", "kernelrs-refits"), functools.partial(leave_one_out, name))
        for name in ("spam", "magic", "a9a", "pendigits")
    ),
]
