import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from svm_reference import blobs, wave

from kernelrs.model_selection import AutoSVC, AutoSVR, GridSearchCV, KernelSearch, Standardizer, compare
from kernelrs.model_selection._compare import judge_task
from kernelrs.svm import SVC, NuSVC


@parametrize_with_checks([AutoSVC(cv=2), AutoSVR(cv=2), Standardizer()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_standardizer_spares_bits_and_sparsity():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(2, size=50), rng.poisson(0.7, 50) * 30.0, np.full(50, 0.1)]
    dense, sparse = Standardizer().fit_transform(X), Standardizer().fit_transform(sp.csr_array(X))
    np.testing.assert_allclose(
        dense, np.c_[X[:, 0], (X[:, 1] - X[:, 1].mean()) / X[:, 1].std(), np.zeros(50)], atol=1e-12
    )
    assert sparse.nnz == np.count_nonzero(X)
    np.testing.assert_allclose(np.diff(sparse.toarray(), axis=0), np.diff(dense, axis=0), atol=1e-12)


def test_the_range_widens_to_a_fine_pattern_in_any_units():
    X = np.random.default_rng(0).uniform(0, 6, (3600, 2))
    y, X = X.astype(int).sum(axis=1) % 2, X * [1e4, 1e-3]
    model = AutoSVC().fit(X[:2600], y[:2600])
    assert model.best_params_["gamma"] > max(trial.params["gamma"] for trial in model.history_[:9])
    assert model.score(X[2600:], y[2600:]) > 0.92
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_regression_follows_the_units_of_y():
    X, y = wave(200)
    plain, scaled = AutoSVR().fit(X, y), AutoSVR().fit(X, 1024 * y + 5)
    np.testing.assert_allclose(scaled.predict(X), 1024 * plain.predict(X) + 5, atol=1e-3)
    assert plain.best_score_ > 0.6 and set(plain.best_params_) == {"C", "gamma", "epsilon"}


def test_the_best_score_is_that_of_the_chosen_pipeline():
    (X, y), splits = blobs(120), [(np.arange(80), np.arange(80, 120)), (np.arange(40, 120), np.arange(40))]
    model = AutoSVC(cv=splits, scoring="neg_log_loss", probability=True, class_weight={0: 3}).fit(X, y)
    scores = cross_val_score(model.best_estimator_, X, y, cv=splits, scoring="neg_log_loss")
    assert (
        model.best_score_ == pytest.approx(scores.mean()) and model.best_estimator_[-1].class_weight_[0] == 3
    )


def test_no_time_still_gives_a_model():
    X, y = blobs(100)
    with pytest.warns(UserWarning, match="max_time"):
        model = AutoSVC(max_time=1e-9).fit(*blobs(3000))
    assert np.isnan(model.best_score_) and model.history_ == [] and model.predict(X).shape == y.shape


def test_a_class_of_one_row_is_no_obstacle():
    X, y = blobs(30)
    assert list(AutoSVC().fit(X, np.arange(30) == 0).classes_) == [False, True]
    assert len(AutoSVC().fit(X, np.where(np.arange(30) == 0, 2, y)).classes_) == 3


def test_near_copies_within_groups_score_at_chance():
    rng, groups = np.random.default_rng(0), np.arange(400) % 100
    X, y = (
        rng.normal(size=(100, 8))[groups] + 1e-3 * rng.normal(size=(400, 8)),
        rng.integers(2, size=100)[groups],
    )
    for scores in (
        lambda **given: AutoSVC().fit(X, y, **given).best_score_,
        lambda **given: GridSearchCV(SVC(gamma=1), {"C": [1, 10]}).fit(X, y, **given).best_score_,
        lambda **given: GridSearchCV(SVC(gamma=1, max_time=99), {"C": [10]}).fit(X, y, **given).best_score_,
        lambda **given: compare(X, y, models={"svm": SVC(gamma=1)}, **given)[0].score,
    ):
        assert scores() > 0.95 and scores(groups=groups) < 0.68


@pytest.mark.parametrize(("data", "baseline"), [(blobs(100, spread=0.5), 0.5), (wave(100), 0)])
def test_every_family_beats_the_baseline(data, baseline):
    rows = compare(data[0] * 1000, data[1] * 100, cv=2)
    assert (
        len(rows) > 5 and rows[-1].name == "baseline" and rows[-1].score == pytest.approx(baseline, abs=0.1)
    )
    assert all(row.error is None and row.seconds > 0 for row in rows)
    assert list(pd.DataFrame(rows)) == ["name", "score", "spread", "seconds", "error"]


def test_a_model_that_fails_is_a_row():
    X, y = blobs(60)
    splits = [(np.arange(40), np.arange(40, 60))]
    rows = compare(X, y, models={"bad": NuSVC(nu=2), "ridge": RidgeClassifier()}, cv=splits, scoring="f1")
    assert rows[0].score == cross_val_score(RidgeClassifier(), X, y, cv=splits, scoring="f1")[0]
    assert "'nu' parameter" in rows[1].error and "bad    failed" in str(rows)


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (load_diabetes().target, "regression"),
        (load_diabetes().target.astype(int), "regression"),
        (np.arange(3000) % 300, "classification"),
        (np.arange(60.0) % 3, "classification"),
        (np.arange(60) % 3 / 2, "regression"),
    ],
)
def test_whole_numbers_are_not_always_classes(y, task):
    assert judge_task(*np.unique(y, return_counts=True)) == task


def test_a_preprocessor_is_fitted_within_each_fold():
    # Chosen on all rows, twenty of these columns would seem to predict the labels.
    X, y = np.random.default_rng(0).normal(size=(60, 1000)), np.arange(60) % 2
    X[0, 0] = np.nan
    steps = make_pipeline(SimpleImputer(), SelectKBest(k=20))
    model = AutoSVC(preprocessor=steps, cv=3).fit(pd.DataFrame(X), y)
    [result] = compare(X, y, models={"svm": SVC()}, preprocessor=steps, cv=3)
    assert max(model.best_score_, result.score) < 0.75 < 0.9 < model.score(X, y)
    assert not hasattr(steps[0], "statistics_")


def test_splits_may_be_masks():
    X, y = blobs(60)
    masks = [(np.arange(60) % 3 != fold, np.arange(60) % 3 == fold) for fold in range(3)]
    numbers = [tuple(map(np.flatnonzero, split)) for split in masks]
    assert AutoSVC(cv=masks).fit(X, y).best_score_ == AutoSVC(cv=numbers).fit(X, y).best_score_


def test_a_fold_of_one_row_is_not_scored_by_r2():
    (X, y), groups = wave(61), np.r_[3, np.arange(60) % 3]
    others = [(np.flatnonzero(groups != group), np.flatnonzero(groups == group)) for group in range(3)]
    expected = AutoSVR(cv=others).fit(X, y).best_score_
    assert AutoSVR().fit(X, y, groups=groups).best_score_ == pytest.approx(expected)


def test_two_fractional_values_are_compared_as_a_regression():
    X = np.linspace(-1, 1, 40)[:, None]
    assert "failed" not in str(compare(X, 0.5 + (X[:, 0] > 0), cv=2, random_state=0))


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
@pytest.mark.parametrize(
    "search",
    [AutoSVC().fit, GridSearchCV(SVC(), {"C": [1, 2]}).fit, KernelSearch(SVC(), {"C": [1, 2]}).fit, compare],
)
def test_a_missing_label_among_words_is_named(search, missing):
    with pytest.raises(ValueError, match="contains NaN, or labels of mixed types"):
        search(blobs(60, 2)[0], np.array(["a", "b", missing] * 20, object))


def test_default_folds_each_hold_the_rarer_of_two_classes():
    X, y = blobs(60, 2)[0], np.arange(60) < 3
    X[y] += 20
    assert AutoSVC(scoring="roc_auc", random_state=0).fit(X, y).best_score_ == 1
