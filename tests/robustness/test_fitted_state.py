"""A fitted model survives other threads, edits to its attributes, and fits that fail or are interrupted."""

import copy
import itertools
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from public_estimators import ESTIMATORS
from sklearn.exceptions import NotFittedError
from subjects import answers, assert_same, every_estimator, fit, make, problem, unless_refused

import kernelrs
from kernelrs.svm import SVR

PACKAGE = os.path.dirname(kernelrs.__file__)


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@every_estimator()
@pytest.mark.filterwarnings("ignore")
def test_threads_share_a_model_from_its_first_call(name, eager_switching):
    X, y, queries = problem(name)
    shared = fit(make(name), X, y)
    batches = [np.tile(queries[start:], (1 + 20 * start, 1)) for start in range(6)]
    expected = [answers(twin, batch) for twin in [copy.deepcopy(shared)] for batch in batches]
    with ThreadPoolExecutor(6) as pool:
        for found, alone in zip(pool.map(answers, [shared] * 6, batches), expected, strict=True):
            assert_same(found, alone, 0)


def test_a_second_thread_cannot_fit_the_same_model():
    X, y, queries = problem("SVC")

    def intruding_kernel(rows, columns):
        if intruders:
            with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="Another thread"):
                pool.submit(intruders.pop(), X[:10], y[:10]).result()
        return rows @ columns.T

    model = make("SVC", kernel=intruding_kernel)
    intruders = [model.fit]
    assert_same(answers(model.fit(X, y), queries), answers(make("SVC", kernel="linear").fit(X, y), queries))
    assert not intruders


def wrong_shapes(array):
    yield from (
        array[:-1],
        array[:1],
        np.concatenate([array, array]),
        array[None],
        array[..., :-1],
        array[:0],
    )


def public_arrays(model):
    return {
        attribute: value
        for attribute, value in vars(model).items()
        if attribute.endswith("_") and isinstance(value, np.ndarray) and value.ndim
    }


@every_estimator()
@pytest.mark.parametrize("used", [False, True])
def test_an_attribute_of_the_wrong_shape(name, used):
    X, y, queries = problem(name)
    original = fit(make(name), X, y)
    expected = answers(copy.deepcopy(original), queries)
    for attribute, array in public_arrays(original).items():
        for wrong in wrong_shapes(array):
            model = copy.deepcopy(original)
            if used:
                answers(model, queries)

            def edited(model=model, attribute=attribute, wrong=wrong):
                setattr(model, attribute, wrong)
                return answers(model, queries)

            if name == "PCA" and attribute in model._resizable and wrong.shape[1:] == array.shape[1:]:
                continue  # Another number of components, which the next test covers.
            if found := unless_refused(attribute, edited):
                assert_same(found, expected, context=f"{attribute} as {wrong.shape}")
            setattr(model, attribute, array)
            assert_same(answers(model, queries), expected)


def test_a_pca_can_be_cut_to_fewer_components():
    X, y, queries = problem("PCA")
    model = fit(make("PCA"), X, y)
    expected = model.transform(queries)[:, :2]
    model.components_ = model.components_[:2]
    assert model.transform(queries) == pytest.approx(expected)


def test_an_svm_can_be_cut_to_fewer_support_vectors():
    X, y, queries = problem("SVR")
    model = fit(make("SVR"), X, y)
    model.support_, model.support_vectors_ = model.support_[:3], model.support_vectors_[:3]
    model.dual_coef_, model._n_support = model.dual_coef_[:, :3], np.array([3], np.int32)
    expected = model.kernel_(queries, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    assert model.predict(queries) == pytest.approx(expected)


@every_estimator(lambda name: name.startswith("MLP"))
@pytest.mark.parametrize("attribute", ["coefs_", "intercepts_"])
def test_a_layer_of_the_wrong_shape(name, attribute):
    X, y, queries = problem(name)
    model = fit(make(name), X, y)
    expected, layers = answers(model, queries), getattr(model, attribute)
    for position, array in enumerate(list(layers)):
        for wrong in wrong_shapes(array):
            layers[position] = wrong
            if wrong.shape != array.shape:
                with pytest.raises(ValueError, match=f"layer|{attribute}"):
                    model.predict(queries)
        layers[position] = array
    assert_same(answers(model, queries), expected)


@every_estimator()
@pytest.mark.parametrize("edit", ["assigned", "in place", "through an earlier reference"])
def test_an_edit_counts_whether_or_not_the_model_was_used(name, edit):
    X, y, queries = problem(name)
    original = fit(make(name), X, y)
    for attribute, array in public_arrays(original).items():
        if array.dtype.kind == "f":
            fresh, used = copy.deepcopy(original), copy.deepcopy(original)
            held = getattr(used, attribute) if "reference" in edit else None
            answers(used, queries)
            setattr(fresh, attribute, array * 0.75)
            if edit == "assigned":
                setattr(used, attribute, array * 0.75)
            else:
                (getattr(used, attribute) if held is None else held)[...] *= 0.75
            assert_same(answers(used, queries), answers(fresh, queries), context=attribute)


def assert_one_of(model, *candidates):
    """The model answers as one of the pairs of queries and answers says."""
    for queries, expected in candidates[:-1]:
        try:
            return assert_same(answers(model, queries), expected)
        except AssertionError, ValueError:
            pass
    assert_same(answers(model, candidates[-1][0]), candidates[-1][1])


@every_estimator()
def test_a_failed_fit_changes_nothing(name):
    X, y, queries = problem(name)
    other, other_y, _ = problem(name, rows=30, columns=6, seed=1)
    other[-1, -1] = np.nan
    model = make(name)
    with pytest.raises(ValueError, match="NaN"):
        fit(model, other, other_y + 5)
    with pytest.raises((NotFittedError, AttributeError), match=r"not fitted|labels_"):
        answers(model, queries)
    expected = answers(fit(model, X, y), queries)
    with pytest.raises(ValueError, match="NaN"):
        fit(model, other, other_y + 5)
    assert_same(answers(model, queries), expected)


def run_until(moment, call):
    """Raises KeyboardInterrupt when our code returns from its `moment`-th built-in. Gives their number."""
    passed = itertools.count()

    def watch(frame, event, _):
        file = frame.f_code.co_filename
        # No code can guard the few instructions that put its own guard up and take it down.
        ours = file.startswith(PACKAGE) and not file.endswith("_estimator.py")
        if event == "c_return" and ours and next(passed) == moment:
            raise KeyboardInterrupt

    with warnings.catch_warnings(action="ignore"):
        sys.setprofile(watch)
        try:
            call()
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
    return next(passed)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        (name, method)
        for name in ESTIMATORS
        for method in ("fit", "partial_fit")
        if hasattr(make(name), method)
    ],
)
def test_an_interrupted_fit_leaves_the_old_model_or_the_new(name, method):
    X, y, queries = problem(name)
    other, other_y, other_queries = problem(name, rows=30, columns=6 if method == "fit" else 4, seed=1)
    original = fit(make(name), X, y)
    finished = copy.deepcopy(original)
    moments = run_until(None, lambda: getattr(finished, method)(other, other_y))
    old, new = (queries, answers(original, queries)), (other_queries, answers(finished, other_queries))
    for moment in np.unique(np.linspace(0, moments - 1, 8 if method == "fit" else 40, dtype=int)):
        model = copy.deepcopy(original)
        answers(model, queries)
        run_until(moment, lambda: getattr(model, method)(other, other_y))  # noqa: B023
        assert_one_of(model, old, new)
        assert_one_of(copy.deepcopy(model), old, new)


@pytest.mark.parametrize("keep", [lambda array: array, lambda array: array[1:], memoryview])
def test_an_array_is_watched_for_as_long_as_anything_can_edit_it(keep):
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = SVR().fit(X, X[:, 0])
    kept = keep(model.support_vectors_)
    for _ in range(2):
        before = model.predict(X)
        np.asarray(kept)[-1] += 1
        assert (model.predict(X) != before).any()
    np.asarray(kept)[-1] += 1
    del kept
    np.testing.assert_array_equal(model.predict(X), copy.deepcopy(model).predict(X))
    assert not model._slot.checksums
