import numpy as np
import onnxruntime
import pytest
import sklearn.linear_model
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelrs import kernels, svm
from kernelrs.io import load_libsvm_model
from kernelrs.model_selection import AutoSVC, AutoSVR, GridSearchCV, KernelSearch, RandomizedSearchCV
from kernelrs.neural_network import MLPClassifier, MLPRegressor
from kernelrs.onnx import to_onnx

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = make_blobs(120, 3, centers=4, cluster_std=4, random_state=0)
QUERIES = X + 0.3
KERNELS = [
    "linear",
    "poly",
    "rbf",
    "sigmoid",
    2 * kernels.RBF([1, 2, 0.5]) + kernels.Linear() * kernels.RBF(),
]


def run(model, queries=QUERIES, **options):
    graph = to_onnx(model, queries[:1], **options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), settings, ["CPUExecutionProvider"])
    return session.run(None, {"X": queries})


def scaled(model, y):
    return make_pipeline(StandardScaler(), model).fit(X, y)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("y", [Y % 2, np.array(list("dbca"))[Y]], ids=["two", "four"])
@pytest.mark.parametrize("probability", [False, True])
def test_classifiers(kernel, y, probability):
    model = scaled(svm.SVC(kernel=kernel, probability=probability, random_state=0), y)
    labels, values = run(model, options={"zipmap": False})
    expected = model.predict_proba(QUERIES) if probability else model.decision_function(QUERIES)
    assert_array_equal(labels, model.predict(QUERIES))
    assert_allclose(values if expected.ndim == 2 else values[:, 1], expected, atol=1e-9)


def test_float32_input_far_from_the_origin_with_the_default_options():
    model, queries = svm.NuSVC(probability=True).fit(X + 1e4, Y), np.float32(QUERIES + 1e4)
    labels, maps = run(model, queries)
    assert_array_equal(labels, model.predict(queries))
    assert_allclose([[row[k] for k in range(4)] for row in maps], model.predict_proba(queries), atol=1e-6)


@pytest.mark.parametrize("model", [svm.SVR(), svm.NuSVR(kernel="linear"), svm.SVR(epsilon=1e3)], ids=str)
def test_regressors(model):
    model = scaled(model, X[:, 0] * X[:, 1])
    assert_allclose(run(model)[0].ravel(), model.predict(QUERIES), atol=1e-9)


def test_one_class_and_precomputed():
    model = scaled(svm.OneClassSVM(nu=0.2), None)
    labels, scores = run(model)
    assert_array_equal(labels.ravel(), model.predict(QUERIES))
    assert_allclose(scores.ravel(), model.decision_function(QUERIES), atol=1e-9)
    given = svm.SVC(kernel="precomputed", break_ties=True).fit(X @ X.T, Y)
    assert_array_equal(run(given, QUERIES @ X.T)[0], given.predict(QUERIES @ X.T))


@pytest.mark.parametrize(
    "activation", ["identity", "logistic", "tanh", "relu", "leaky_relu", "piecewise_linear"]
)
def test_networks(activation):
    settings = {"hidden_layer_sizes": (5, 4), "activation": activation, "max_iter": 10, "random_state": 0}
    for y, loss in [(Y, "log_loss"), (Y, "squared_error"), (Y % 2, "log_loss"), (X > 0, "log_loss")]:
        model = scaled(MLPClassifier(loss=loss, **settings), y)
        labels, probabilities = run(model, options={"zipmap": False})
        assert_array_equal(labels, model.predict(QUERIES))
        assert_allclose(probabilities, model.predict_proba(QUERIES), atol=1e-6)
    model = scaled(MLPRegressor(loss="poisson", **settings), abs(X[:, :2]))
    assert_allclose(run(model)[0], model.predict(QUERIES), rtol=1e-6)


def test_a_tuned_model_with_its_scaling():
    model = AutoSVR().fit(X, X[:, 0] * X[:, 1])
    assert_allclose(run(model)[0].ravel(), model.predict(QUERIES), atol=1e-7)


@pytest.mark.parametrize(
    "search",
    [
        AutoSVC(probability=True, random_state=0),
        GridSearchCV(svm.SVC(probability=True), {"C": [1, 10]}),
        KernelSearch(svm.SVC(probability=True), {"C": [1, 10]}),
        RandomizedSearchCV(make_pipeline(svm.SVC(probability=True)), {"svc__C": [1, 10]}, n_iter=2),
        make_pipeline(StandardScaler(), GridSearchCV(svm.SVC(probability=True), {"C": [1, 10]})),
    ],
    ids=["auto", "grid", "kernel search", "around a pipeline", "in a pipeline"],
)
def test_a_search_exports_as_its_best_estimator_with_the_options_given(search):
    search.fit(X, Y)
    labels, probabilities = run(search, options={"zipmap": False})
    assert_array_equal(labels, search.predict(QUERIES))
    assert_allclose(probabilities, search.predict_proba(QUERIES), atol=1e-7)
    assert_allclose([list(row.values()) for row in run(search)[1]], probabilities, atol=1e-6)
    last = search[-1] if hasattr(search, "steps") else search
    scores = run(search, options={id(last): {"zipmap": False, "raw_scores": True}})[1]
    assert_allclose(scores, search.decision_function(QUERIES), atol=1e-7)


def test_a_kernel_that_cannot_be_exported_is_named():
    with pytest.raises(NotImplementedError, match="Laplacian"):
        run(svm.SVC(kernel="laplacian").fit(X, Y))


def test_a_libsvm_model_keeps_its_order_for_ties(tmp_path):
    # Each class wins one pair.
    header = "svm_type c_svc|kernel_type linear|nr_class 3|total_sv 1|rho -1 1 -1|label 5 9 2|nr_sv 1 0 0|SV"
    (tmp_path / "model").write_text(header.replace("|", "\n") + "\n0 0 3:1\n")
    model = load_libsvm_model(tmp_path / "model")
    assert set(run(model, options={"zipmap": False})[0]) == set(model.predict(QUERIES)) == {5}


@pytest.mark.parametrize("y", [Y % 2, Y], ids=["two", "four"])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_calibration_reads_the_scores_of_an_svm(y, is_scaled):
    inner = svm.SVC()
    model = CalibratedClassifierCV(scaled(inner, y) if is_scaled else inner, cv=2).fit(X, y)
    queries = np.float32(QUERIES)
    assert_allclose(
        run(model, queries, options={"zipmap": False})[1], model.predict_proba(queries), atol=1e-5
    )


@pytest.mark.parametrize("inner", [svm.SVC(probability=True), make_pipeline(LogisticRegression())], ids=str)
def test_calibration_from_probabilities_is_refused(inner):
    with pytest.raises(NotImplementedError, match="predict_proba"):
        run(make_pipeline(CalibratedClassifierCV(inner, cv=2)).fit(X, Y), np.float32(QUERIES))


def test_a_wrappers_wish_for_scores_reaches_the_last_step_of_its_pipeline():
    model = OneVsRestClassifier(scaled(svm.SVC(probability=True), Y)).fit(X, Y)
    scores = run(model, np.float32(QUERIES), options={"zipmap": False, "raw_scores": True})[1]
    assert_allclose(scores, model.decision_function(QUERIES), atol=1e-4)


def test_the_import_leaves_scikit_learn_as_it_was():
    assert not hasattr(sklearn.linear_model, "PassiveAggressiveClassifier")


def test_labels_beyond_int64_are_refused():
    model = svm.SVC().fit(QUERIES, np.resize(np.array([1, 2**63], np.uint64), len(QUERIES)))
    with pytest.raises(ValueError, match="64-bit"):
        run(model)
