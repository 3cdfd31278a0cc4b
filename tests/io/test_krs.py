import json
import os
import pickle
import random
import re
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from public_estimators import ESTIMATORS, X, Y, fitted, outputs, samples_for
from scipy.stats import loguniform
from sklearn import config_context, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from kernelrs import kernels, model_selection
from kernelrs.io import load, read_metadata, save
from kernelrs.svm import SVC


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.krs"


def assert_survives(model, samples, path):
    save(model, path)
    loaded = load(path)
    assert type(loaded) is type(model)
    np.testing.assert_equal(outputs(loaded, samples), outputs(model, samples))
    return loaded


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_predicts_the_same_bits(name, path):
    model = fitted(name)
    assert vars(assert_survives(model, samples_for(name), path)).keys() >= vars(model).keys()


@pytest.mark.parametrize("form", [sp.csr_array, sp.csr_matrix, np.float32])
def test_kernel_trees_sparse_vectors_and_text_labels(form, path):
    kernel = 2 * kernels.RBF(np.arange(1.0, 5)) + kernels.Polynomial() * kernels.Cosine()
    model = SVC(
        kernel=kernel, class_weight={"é": 2.0}, random_state=np.random.RandomState(1), max_time=np.inf
    )
    loaded = assert_survives(model.fit(form(X), np.array(["é", "b"], object)[Y]), form(X), path)
    assert loaded.random_state.rand() == model.random_state.rand() and loaded.max_time == np.inf


@pytest.mark.parametrize(
    "name",
    ["StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer", "PowerTransformer"],
)
def test_pipelines_over_tables(name, path):
    table = pd.DataFrame(X, columns=list("abcd")).assign(e=["u", "v", None, "w"] * 5, f=list("xy") * 10)
    table.loc[3, "a"] = np.nan
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), getattr(preprocessing, name)()), table.columns[:2]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), make_column_selector("e")),
        (preprocessing.OrdinalEncoder(), ["f"]),
        (preprocessing.FunctionTransformer(np.log1p), slice(2, 3)),
        remainder="passthrough",
    )
    assert_survives(make_pipeline(columns, SVC()).fit(table, Y), table, path)


@pytest.mark.parametrize(
    "kernel",
    [
        kernels.Conformal(),
        kernels.Interpolated(),
        kernels.Invariant(X[::-1]),
        kernels.LocalityImproved((2, 2), 1),
    ],
    ids=lambda kernel: type(kernel).__name__,
)
def test_kernels_that_learn(kernel, path):
    assert_survives(SVC(kernel=kernel).fit(X, Y), X, path)


def test_text_and_calibration(path):
    texts = ["red apple", "green pea", "red cherry", "green bean"] * 5
    assert_survives(
        make_pipeline(TfidfVectorizer(), CalibratedClassifierCV(SVC())).fit(texts, Y), texts, path
    )


def test_a_search_keeps_its_results_scorers_and_distributions(path):
    search = model_selection.RandomizedSearchCV(
        SVC(),
        [{"C": loguniform(1, 9)}, {"kernel": [kernels.Linear()], "degree": range(3)}],
        n_iter=4,
        scoring=["f1", "roc_auc"],
        refit="f1",
        cv=model_selection.StratifiedKFold(2),
        random_state=0,
    ).fit(X, Y)
    loaded = assert_survives(search, X, path)
    assert loaded.score(X, Y) == search.score(X, Y)
    assert_array_equal(loaded.cv_results_["param_C"].mask, search.cv_results_["param_C"].mask)
    assert loaded.fit(X, Y).cv_results_["param_C"].tolist() == search.cv_results_["param_C"].tolist()


@pytest.mark.parametrize(
    ("model", "culprit"),
    [
        (
            make_pipeline(SimpleImputer(), DecisionTreeClassifier()),
            "DecisionTreeClassifier in Pipeline.steps",
        ),
        (SVC(kernel=lambda a, b: a @ b.T), "<lambda> in SVC.kernel"),
        (type("SVC", (SVC,), {})(), "SVC in the model"),
    ],
)
def test_an_unsupported_part_is_named_before_anything_is_written(model, culprit, path):
    with pytest.raises(TypeError, match=culprit):
        save(model, path)
    assert not list(path.parent.iterdir())


def test_a_failed_write_keeps_the_old_model(path, monkeypatch):
    save(SVC(C=1), path, metadata={"run": 1})
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.stat(path / "fails"))
    with pytest.raises(OSError):
        save(SVC(C=2), path)
    assert (load(path).C, read_metadata(path), list(path.parent.iterdir())) == (1, {"run": 1}, [path])


def test_any_cut_or_changed_byte_is_noticed(path):
    save(fitted("SVC"), path)
    content = path.read_bytes()
    for at in [*range(1, 40), *range(40, len(content), 37), len(content) - 1]:
        path.write_bytes(content[:at])
        with pytest.raises(ValueError, match="truncated"):
            load(path)
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        with pytest.raises(ValueError, match=r"altered|truncated|version|not a \.krs"):
            load(path)


def seal(path, manifest, payload=b"", version=1):
    """Writes the layout that docs/files.md gives."""
    text = (manifest if isinstance(manifest, str) else json.dumps(manifest)).encode()
    payload = bytes(-len(text) % 16) + payload
    size = 32 + len(text) + len(payload) + 4
    content = b"\x89KRS\r\n\x1a\n" + struct.pack("<QQQ", version, len(text), size) + text + payload
    path.write_bytes(content + struct.pack("<I", zlib.crc32(content)))


def test_newer_and_foreign_files(path):
    seal(path, {}, version=2)
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        load(path)
    seal(path, {"arrays": [], "model": {"object": ["kernelrs.svm.SVC", {"_kernelrs_state_version": 9}]}})
    with pytest.raises(ValueError, match=r"state version 9.*Upgrade"):
        load(path)
    path.write_bytes(pickle.dumps(SVC()))
    with pytest.raises(ValueError, match=r"not a \.krs file"):
        load(path)


@pytest.mark.parametrize(
    "name",
    [
        "builtins.print",
        "numpy.load",
        "kernelrs.io.save",
        "kernelrs.__main__.main",
        "kernelrs.svm._base.warnings",
    ],
)
def test_only_listed_names_are_loaded(path, name):
    for node in ({"name": name}, {"object": [name, {}]}, {"record": [name, []]}):
        seal(path, {"arrays": [], "model": node})
        with pytest.raises(ValueError, match="does not load"):
            load(path)


@pytest.mark.parametrize(
    "layout", [["<f8", [2**40], "C"], ["|O", [1], "C"], ["<f8", [-1], "C"], ["<U0", [9], "C"]]
)
def test_an_array_must_be_plain_and_fit_the_file(path, layout):
    seal(path, {"arrays": [layout], "model": None}, bytes(8))
    with pytest.raises(ValueError, match="declares an array"):
        load(path)


def test_a_pipelines_cache_of_pickles_is_not_restored(path):
    save(make_pipeline(SVC(), memory="folder"), path)
    assert load(path).memory is None


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_fuzzed_manifests_are_loaded_or_refused(path):
    save(make_pipeline(preprocessing.OneHotEncoder(), SVC()).fit(X.round(), Y), path)
    content, generator, outcomes = path.read_bytes(), random.Random(0), set()
    end = 32 + int.from_bytes(content[16:24], "little")
    parts = re.split(r'("[^"]*"|-?[\d.]+|null|true|false)', content[32:end].decode())
    for _ in range(500):
        changed = parts.copy()
        changed[generator.randrange(1, len(parts), 2)] = generator.choice([*parts[1::2], "[]", "{}", "1e99"])
        seal(path, "".join(changed), content[end + -end % 16 : -4])
        try:
            load(path)
            outcomes.add("loaded")
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}
    seal(path, "[" * 100_000)
    with pytest.raises(ValueError, match="malformed"):
        load(path)


@pytest.mark.parametrize("method", ["isotonic", "temperature"])
def test_every_method_of_calibration(method, path):
    assert_survives(CalibratedClassifierCV(SVC(), method=method).fit(X, Y), X, path)


def test_a_label_that_never_varies(path):
    with pytest.warns(UserWarning, match="all training examples"):
        model = OneVsRestClassifier(SVC()).fit(X, np.c_[Y, 0 * Y])
    assert_survives(model, X, path)


def test_numeric_columns_and_metadata_requests(path):
    table = pd.DataFrame(X, columns=list("abcd"))
    columns = make_column_transformer(("passthrough", make_column_selector(dtype_include=np.number)))
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(columns, SVC().set_fit_request(sample_weight=True))
        assert_survives(model.fit(table, Y, sample_weight=1 + Y), table, path)
