"""Long calls hear signals while they run, and an interrupted call leaves the model usable."""

import contextlib
import signal

import numpy as np
import pytest
import scipy.sparse as sp
from subjects import answers, assert_same, fit, make, problem

from kernelrs import kernels
from kernelrs.io import write_libsvm

pytestmark = [
    pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer"),
    pytest.mark.filterwarnings("ignore"),
]

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(30_000, 64))
LABELS = RANDOM.integers(2, size=len(NOISE))
# The Laplacian kernel and the Minkowski distance cannot use the fast tile, so small inputs take long.
SLOW = {"kernel": "laplacian", "metric": "minkowski", "p": 2.5}


@contextlib.contextmanager
def interrupted(waits_in_python=False, signals=30):
    """Raises KeyboardInterrupt once three signals in a row find Python at the same instruction.

    A native call that does not listen lets its signals merge into one, so it runs to its end.
    A search on several threads waits for them in a loop, and is interrupted wherever it is.
    """
    places = []

    def handler(number, frame):
        places.append((frame, frame.f_lasti))
        if places[-3:] == places[-1:] * 3 or (waits_in_python and len(places) > signals):
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, 0.005, 0.005)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


LONG_FITS = {
    **{name: {} for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SVDD", "FuzzySVC")},
    **{name: {} for name in ("IncrementalSVC", "OnlineSVC", "SupportVectorClustering")},
    **{name: {} for name in ("MinimumRiskClassifier", "NeymanPearsonClassifier")},
    **{name: {} for name in ("GridSearchCV", "RandomizedSearchCV", "KernelSearch")},
    "MLPClassifier": {"hidden_layer_sizes": (1000, 1000)},
    "MLPRegressor": {"hidden_layer_sizes": (1000, 1000), "solver": "lbfgs", "max_iter": 2},
    "Perceptron": {"max_iter": 5000, "n_iter_no_change": 5000},
    "SelfOrganizingMap": {"grid": (100, 100)},
}


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("name", LONG_FITS)
def test_a_long_fit(name, n_jobs):
    X, y, queries = problem(name)
    model = fit(make(name, n_jobs=n_jobs, **SLOW | LONG_FITS[name]), X, y)
    expected = answers(model, queries)
    with interrupted(waits_in_python="Search" in name and n_jobs > 1):
        model.fit(NOISE, LABELS)
    assert_same(answers(model, queries), expected)


# They alternate between the core, NumPy and LAPACK, whose calls run to their end.
DENSE_FITS = {
    **{name: {"n_basis": 2000} for name in ("LSSVC", "LSSVR", "KernelFisherDiscriminant", "ReducedSVC")},
    **{name: {"n_centers": 2000} for name in ("RBFNetworkClassifier", "RBFNetworkRegressor")},
    **{name: {} for name in ("KernelPCA", "PCA", "GaussianBayes", "FisherDiscriminant", "Hopfield")},
    "CentralSVC": {},
}


@pytest.mark.parametrize("name", DENSE_FITS)
def test_a_long_dense_fit(name):
    X, y, queries = problem(name)
    model = fit(make(name, **SLOW), X, y)
    expected, settings = answers(model, queries), model.get_params()
    is_on_features = name in ("PCA", "GaussianBayes", "FisherDiscriminant", "Hopfield")
    rows = {"Hopfield": 10_000, "KernelPCA": 4000}.get(name, 3000 if is_on_features else None)
    samples = np.tile(NOISE[:rows], 40 if is_on_features else 1)
    with interrupted(waits_in_python=True, signals=3):
        model.set_params(**DENSE_FITS[name]).fit(samples, LABELS[: len(samples)])
    assert_same(answers(model.set_params(**settings), queries), expected)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "data.gz").write_bytes(b"old")
    with interrupted(waits_in_python=True, signals=10):
        write_libsvm(path, NOISE, LABELS)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


LONG_CALLS = [
    *((name, "predict") for name in ("SVC", "SVR", "SVDD", "LSSVR", "KNeighborsClassifier")),
    ("KernelPCA", "transform"),
    ("NearestNeighbors", "kneighbors"),
    ("NearestNeighbors", "radius_neighbors"),
    ("MLPClassifier", "predict_proba"),
    ("SelfOrganizingMap", "predict"),
]


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(("name", "method"), LONG_CALLS)
def test_a_long_prediction(name, method, n_jobs):
    large = {"hidden_layer_sizes": (500, 500), "grid": (70, 70), "max_iter": 1, "n_components": 2}
    model = make(name, n_jobs=n_jobs, **SLOW | ({} if name.startswith("SV") else large))
    rows = 100 if name in ("MLPClassifier", "SelfOrganizingMap") else 1000
    fit(model, sp.csr_array(NOISE[:rows]), LABELS[:rows])
    expected = answers(model, NOISE[-5:])
    with interrupted():
        getattr(model, method)(many_queries())
    assert_same(answers(model, NOISE[-5:]), expected)


def many_queries():
    """A million rows, which cost no memory until they are read, and none then."""
    return np.zeros((1_000_000, NOISE.shape[1]))


def test_a_large_kernel_matrix():
    wide = NOISE.reshape(1500, -1)
    with interrupted():
        kernels.Laplacian(gamma=1.0)(wide, np.tile(wide, (4, 1)))
