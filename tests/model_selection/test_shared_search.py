"""The route that shares work, key by key against scikit-learn's own."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.stats import loguniform
from sklearn import model_selection as theirs
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from svm_reference import blobs, wave

from kernelrs import model_selection as ours
from kernelrs.kernels import RBF, Linear
from kernelrs.neighbors import KNeighborsClassifier, KNeighborsRegressor
from kernelrs.svm import LSSVC, LSSVR, SVC, SVR, NuSVC, NuSVR, OneClassSVM

TWO, THREE, WAVE = blobs(90), blobs(90, n_classes=3), wave(90)
GRID = {"C": [10, 0.1, 1.0], "gamma": ["scale", 0.5]}


def piped(model):
    return Pipeline([("scale", StandardScaler()), ("last", model)])


class Stateless(BaseEstimator):
    """`check_is_fitted` never passes, and a pipeline asks that only of its last step."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X[:, :2]


def whole_pipeline_score(estimator, X, y):
    return estimator.score(X, y) + estimator["scale"].mean_[0] + X[0, 0]


def first_decisions(model, X, y):
    return model.decision_function(X)[:, 0].mean()


def first_scores(model, X, y):
    return model.decision_function(X)[0]


def assert_same(mine, parent, tolerance=1e-6):
    assert list(mine.cv_results_) == list(parent.cv_results_)
    for key, expected in parent.cv_results_.items():
        found = mine.cv_results_[key]
        if key == "params" or key.startswith("param_"):
            assert repr(found) == repr(expected)
        elif key.endswith("_time"):
            assert found.shape == expected.shape and (found >= 0).all()
        else:
            assert found.dtype == expected.dtype
            np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=key)
    public = [{name for name in vars(search) if not name.startswith("_")} for search in (mine, parent)]
    assert public[0] == public[1] | {"shared_"}
    for name in ("best_index_", "n_splits_", "multimetric_", "scorer_", "best_params_"):
        assert repr(getattr(mine, name, None)) == repr(getattr(parent, name, None))


CASES = {
    "two classes": (SVC(), GRID, TWO, {"return_train_score": True}),
    "many classes": (SVC(class_weight="balanced"), GRID, blobs(90, n_classes=4), {"scoring": "f1_macro"}),
    "beyond one working set": (SVC(tol=1e-9), GRID, blobs(700), {"scoring": "roc_auc"}),
    "stored kernel": (
        SVC(tol=1e-7),
        GRID | {"gamma": [0.004]},
        blobs(450, 200, 3),
        {"scoring": first_decisions},
    ),
    "squared hinge": (SVC(loss="squared_hinge"), GRID, TWO, {"scoring": make_scorer(f1_score)}),
    "probabilities": (
        SVC(probability=True, random_state=np.random.RandomState(0)),
        GRID,
        THREE,
        {"scoring": "neg_log_loss"},
    ),
    "nu": (NuSVC(), {"nu": [0.3, 0.6]}, THREE, {}),
    "SVR": (SVR(), {"C": [1, 10], "epsilon": [0.01, 0.3]}, WAVE, {}),
    "NuSVR": (NuSVR(), {"C": [1, 10], "nu": [0.2, 0.7]}, WAVE, {"scoring": "neg_mean_absolute_error"}),
    "one class": (
        OneClassSVM(),
        {"nu": [0.1, 0.5]},
        (TWO[0],),
        {"scoring": lambda m, X: m.score_samples(X).mean()},
    ),
    "kernel objects": (SVC(kernel=RBF() + Linear()), {"kernel__k1__gamma": [0.1, 1], "C": [1, 3]}, TWO, {}),
    "kernel types": (SVC(), [{"kernel": ["linear", "sigmoid"], "C": [1, 2]}, {"gamma": [1]}], TWO, {}),
    "precomputed": (SVC(kernel="precomputed"), {"C": [1, 10]}, (RBF()(TWO[0]), TWO[1]), {}),
    "precomputed in the grid": (SVC(), {"kernel": ["rbf", "precomputed"]}, (RBF()(TWO[0]), TWO[1]), {}),
    "no longer precomputed": (KNeighborsClassifier(metric="precomputed"), {"metric": ["l1"]}, TWO, {}),
    "stateless step": (piped(SVC()), {"scale": [Stateless(), None], "last__C": [1, 9]}, TWO, {}),
    "step that overwrites": (
        piped(SVC()),
        {"scale__copy": [False], "last__C": [1, 9]},
        (5 * TWO[0] + 9, TWO[1]),
        {"scoring": first_scores},
    ),
    "model that overwrites": (
        Pipeline([("last", SVC())]),
        {"last": [RidgeClassifier(copy_X=False), SVC()]},
        (TWO[0] + 9, TWO[1]),
        {"scoring": first_scores},
    ),
    "sparse": (SVC(), GRID, (sp.csr_array(TWO[0]), TWO[1]), {"refit": False}),
    "frame": (SVC(), GRID, (pd.DataFrame(TWO[0], columns=list("abcde")), pd.Series(TWO[1]).astype(str)), {}),
    "pipeline": (piped(SVC()), {"last__C": [1, 9], "scale": [MinMaxScaler(), "passthrough"]}, THREE, {}),
    "last step": (piped(SVC()), {"last": [SVC(C=3), KNeighborsClassifier(), RidgeClassifier()]}, TWO, {}),
    "own scorer": (piped(SVC()), {"last__C": [1, 9]}, TWO, {"scoring": whole_pipeline_score}),
    "metrics": (SVC(), GRID, TWO, {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc"}),
    "own metrics": (
        SVC(),
        GRID,
        TWO,
        {"scoring": lambda m, X, y: {"a": m.score(X, y)}, "refit": lambda _: 1},
    ),
    "neighbours": (
        piped(KNeighborsClassifier()),
        {"last__n_neighbors": [1, 7, 4], "last__weights": ["uniform", "distance"], "last__p": [1, 2]},
        THREE,
        {"scoring": {"a": "accuracy", "b": "roc_auc_ovr"}, "refit": False, "return_train_score": True},
    ),
    "neighbour regression": (KNeighborsRegressor(), {"n_neighbors": [1, 5]}, WAVE, {}),
    "LSSVC": (LSSVC(), GRID, THREE, {}),
    "LSSVR": (LSSVR(), GRID, WAVE, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_results_equal_the_parents(case):
    estimator, grid, data, options = CASES[case]
    parent = theirs.GridSearchCV(estimator, grid, cv=3, **options).fit(*data)
    mine = ours.GridSearchCV(estimator, grid, cv=3, **options).fit(*data)
    assert mine.shared_
    assert_same(mine, parent)


def test_training_scores_are_right_after_a_step_that_overwrites():
    searches = [
        module.GridSearchCV(
            piped(SVC()).set_params(scale__copy=copies), {"last__C": [1, 9]}, return_train_score=True
        ).fit(5 * TWO[0] + 9, TWO[1])
        for module, copies in [(ours, False), (theirs, True)]
    ]
    assert_same(*searches)


@pytest.mark.parametrize("kind", [tuple, lambda rows: rows])
def test_a_split_may_be_any_sequence(kind):
    data = pd.DataFrame(TWO[0]), TWO[1]
    # scikit-learn itself cannot take rows of a data frame by a range.
    searches = (
        module.GridSearchCV(SVC(), GRID, cv=[(form(range(60)), form(range(60, 90)))])
        for module, form in [(ours, kind), (theirs, list)]
    )
    assert_same(*(search.fit(*data) for search in searches))


def test_results_are_identical_for_any_n_jobs():
    searches = [ours.GridSearchCV(SVR(n_jobs=1), GRID, cv=2, n_jobs=n).fit(*wave(900)) for n in (1, 2, 8)]
    assert len({search.cv_results_["mean_test_score"].tobytes() for search in searches}) == 1


@pytest.mark.parametrize(
    ("scoring", "shared"), [(None, True), ("neg_mean_squared_error", True), ("neg_max_error", False)]
)
def test_weights_reach_fits_and_scores(scoring, shared):
    weights = np.arange(90) % 4
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        mine, parent = (
            module.GridSearchCV(SVR(), GRID, cv=2, scoring=scoring).fit(*WAVE, sample_weight=weights)
            for module in (ours, theirs)
        )
    assert mine.shared_ == shared
    assert_same(mine, parent)


@pytest.mark.parametrize("seed", [np.random.RandomState, np.random.seed])
@pytest.mark.parametrize("model", [SVC(), RidgeClassifier()])
def test_randomized_search_draws_the_parents_candidates(model, seed):
    space = {"C" if isinstance(model, SVC) else "alpha": loguniform(0.1, 100)}
    mine, parent = (
        module.RandomizedSearchCV(model, space, n_iter=4, cv=2, random_state=seed(0)).fit(*TWO)
        for module in (ours, theirs)
    )
    assert mine.shared_ == isinstance(model, SVC)
    assert_same(mine, parent)


@pytest.mark.parametrize(
    ("model", "grid", "category"),
    [
        (NuSVC(), {"nu": [0.3, 0.99]}, FitFailedWarning),
        (SVC(), {"C": [1, -1]}, FitFailedWarning),
        (KNeighborsClassifier(), {"n_neighbors": [3, 80]}, UserWarning),
    ],
)
def test_a_failure_is_one_cell(model, grid, category):
    data, searches = (TWO[0], np.arange(90) % 3 == 0), []
    for module in (ours, theirs):
        with pytest.warns((UserWarning, FitFailedWarning)) as caught:
            searches.append(module.GridSearchCV(model, grid, cv=2).fit(*data))
        assert caught[0].category is category
        with pytest.raises(ValueError, match=r"nu is infeasible|'C' parameter|n_neighbors <="):
            module.GridSearchCV(model, grid, cv=2, error_score="raise").fit(*data)
    assert_same(*searches)


def test_bad_searches_are_refused():
    with pytest.raises(ValueError, match=r"(?s)All the 10 fits failed.*NaN"):
        ours.GridSearchCV(SVC(), {"C": [1, 2]}).fit(TWO[0] * np.nan, TWO[1])
    with pytest.raises(ValueError, match="Invalid parameter 'D'"):
        ours.GridSearchCV(SVC(), {"D": [1]}).fit(*TWO)
    with pytest.raises(ValueError, match="refit must be set"):
        ours.GridSearchCV(SVC(), GRID, scoring=["accuracy", "f1"]).fit(*TWO)
    with pytest.raises(ValueError, match="'scoring' parameter"):
        ours.GridSearchCV(SVC(), GRID, scoring="luck").fit(*TWO)


def test_a_step_limit_keeps_fits_cold():
    with pytest.warns(ConvergenceWarning):
        searches = [module.GridSearchCV(SVC(max_iter=5), GRID, cv=2).fit(*TWO) for module in (ours, theirs)]
    assert_same(*searches, tolerance=0)


def test_no_statistic_of_a_held_out_fold_reaches_its_model():
    (X, y), split = blobs(500), [(np.arange(400), np.arange(400, 500))]

    def fingerprint(model, X, y):
        return model["last"].kernel_.gamma + model["last"].dual_coef_.std() + model["scale"].mean_.sum()

    search = ours.GridSearchCV(
        piped(SVC(class_weight="balanced")), {"last__C": [1, 10]}, cv=split, scoring=fingerprint
    )
    before = search.fit(X, y).cv_results_["mean_test_score"]
    X[400:], y[400:] = X[400:] * 50 + 7, 0
    np.testing.assert_array_equal(search.fit(X, y).cv_results_["mean_test_score"], before)


def test_one_search_serves_every_k(monkeypatch):
    calls, search = [], KNeighborsClassifier._search
    monkeypatch.setattr(KNeighborsClassifier, "_search", lambda *args: calls.append(1) or search(*args))
    ours.GridSearchCV(piped(KNeighborsClassifier()), {"last__n_neighbors": range(1, 9)}, cv=3).fit(*TWO)
    assert len(calls) == 3


def test_the_module_offers_scikit_learns_names():
    assert ours.train_test_split is theirs.train_test_split and "KFold" in ours.__all__
    assert issubclass(ours.GridSearchCV, theirs.GridSearchCV)


def test_a_criterion_leaves_the_rows_intact_for_the_refit():
    X, pipeline = TWO[0] + 9, piped(SVC()).set_params(scale__copy=False)
    search = ours.KernelSearch(pipeline, {"last__C": [1, 9]}, criterion="xi_alpha").fit(X.copy(), TWO[1])
    np.testing.assert_allclose(search.best_estimator_["scale"].mean_, X.mean(axis=0))


def test_importances_are_right_after_a_step_that_overwrites():
    pipeline, X = piped(SVC(kernel=RBF(np.ones(5)))), TWO[0] * np.arange(1, 6)
    search = ours.KernelSearch(pipeline.set_params(scale__copy=False), {"last__C": [1, 9]}).fit(X, TWO[1])
    np.testing.assert_allclose(search.feature_importances_, 0.2)


ROUTES = [(SVC(), {"C": [1]}), (RidgeClassifier(), {"alpha": [1]})]


@pytest.mark.parametrize("missing", [None, np.nan])
@pytest.mark.parametrize("cv", [None, 3, theirs.StratifiedKFold(3), theirs.KFold(3)])
@pytest.mark.parametrize(("model", "grid"), ROUTES)
@pytest.mark.filterwarnings("ignore")
def test_missing_labels_are_named_on_both_routes(model, grid, cv, missing):
    labels = np.array(["a", "b"], object)[TWO[1]]
    labels[5] = missing
    search = ours.GridSearchCV(model, grid, cv=cv)
    with pytest.raises(ValueError, match=r"^Input y contains NaN, or labels of mixed types"):
        search.fit(TWO[0], labels)
    assert search.cv is cv


@pytest.mark.parametrize("groups", [None, np.arange(90) // 9])
@pytest.mark.parametrize(("model", "grid"), ROUTES)
def test_labels_are_inspected_once_to_choose_a_splitter(model, grid, groups, monkeypatch):
    inspections, check_cv = [], theirs.check_cv

    def inspecting(y, *arguments):
        inspections.append(y)
        return "binary"

    def taking_a_splitter(cv, *arguments, **options):
        assert hasattr(cv, "split")
        return check_cv(cv, *arguments, **options)

    monkeypatch.setattr("kernelrs.model_selection._folds.type_of_target", inspecting)
    monkeypatch.setattr(theirs, "check_cv", taking_a_splitter)
    ours.GridSearchCV(model, grid, cv=3).fit(*TWO, groups=groups)
    assert len(inspections) == 1
