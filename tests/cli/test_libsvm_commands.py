"""The LIBSVM-style commands and the model converters, beside LIBSVM's own programs."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mutations import mutations
from numpy.testing import assert_allclose, assert_array_equal

from kernelrs import svm
from kernelrs.cli import main
from kernelrs.io import load_libsvm_model, save_libsvm_model, write_libsvm

needs_libsvm = pytest.mark.skipif(not shutil.which("svm-train"), reason="libsvm-tools is not installed")

rng = np.random.default_rng(0)
CLASS = np.arange(150) % 3
X = ((rng.normal(size=(150, 5)) + 3 * np.eye(5)[CLASS]) * (rng.random((150, 5)) < 0.9)).round(3)
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"
TARGETS = {"three": np.array([7, -2, 3])[CLASS], "two": np.where(CLASS, 1, -1), "real": X[:, 0] * X[:, 1] / 4}
CASES = [
    ("three", "-s 0 -c 4 -w7 2 -w-2 0.5"),
    ("three", "-s 1 -n 0.3 -t 1 -d 2 -r 1 -h 0"),
    ("two", "-t 3 -g 0.01 -r -1e-1 -m 1"),
    ("two", "-t 0"),
    ("two", "-s 2 -n 0.21"),
    ("real", "-s 3 -p 0.2 -c 2"),
    ("real", "-s 4 -n 0.4 -g 0.1"),
    *((data, f"-t 4 -s {kind}") for kind, data in enumerate(["three", "two", "two", "real", "real"])),
]


def theirs(line):
    return subprocess.run(f"svm-{line}".split(), check=True, capture_output=True, text=True).stdout


def write_data(target, flags=""):
    samples, y = X, TARGETS[target]
    if "-t 4" in flags:
        # The rows come in another order than their serial numbers.
        gram = np.exp(-np.square(X[:, None] - X).sum(axis=2) / 20)
        samples, y = np.c_[np.arange(1, 151), gram][::-1], y[::-1]
    write_libsvm("data", samples, y, zero_based="-t 4" in flags)
    return samples[:, 1:] if "-t 4" in flags else samples


def assert_same_text(ours, expected, atol=2e-3):
    """The same words in the same places, with numbers that agree."""
    ours, expected = (
        re.sub(r"[.*]*\*\n|(?<=#iter = )\d+| +$", "", text, flags=re.M) for text in (ours, expected)
    )
    assert re.sub(NUMBER, "0", ours) == re.sub(NUMBER, "0", expected)
    assert_allclose(*(np.array(re.findall(NUMBER, text), float) for text in (ours, expected)), 1e-4, atol)


@needs_libsvm
@pytest.mark.parametrize(("target", "flags"), CASES)
def test_training_reports_and_writes_what_svm_train_does(kernelrs, target, flags):
    write_data(target, flags)
    assert_same_text(
        kernelrs(f"train -e 1e-7 {flags} data").out, theirs(f"train -e 1e-7 {flags} data theirs")
    )
    assert_same_text(Path("data.model").read_text(), Path("theirs").read_text())


@needs_libsvm
@pytest.mark.parametrize(("target", "flags"), CASES)
def test_models_pass_both_ways(kernelrs, target, flags):
    samples, probability = write_data(target, flags), int("-s 2" not in flags)
    # One-class support vectors lie on the boundary, where rounding decides, so the queries lie beside them.
    queries = np.c_[np.ones(150), samples * 1.01] if "-t 4" in flags else samples + 0.01
    write_libsvm("queries", queries, TARGETS[target], zero_based="-t 4" in flags)
    for train in (kernelrs, theirs):
        train(f"train -b {probability} {flags} data model")
        for b in {0, probability}:
            ours = kernelrs(f"predict -b {b} queries model ours").out
            assert_same_text(ours, theirs(f"predict -b {b} queries model theirs"))
            # LIBSVM stops coupling the probabilities at an error of 0.005 / classes.
            assert_same_text(Path("ours").read_text(), Path("theirs").read_text(), 5e-3 if b else 1e-9)


@needs_libsvm
@pytest.mark.parametrize(("target", "flags"), CASES)
def test_models_convert_to_estimators_and_back(kernelrs, target, flags):
    samples, probability = write_data(target, flags), int("-s 2" not in flags)
    theirs(f"train -b {probability} {flags} data model")
    model = load_libsvm_model("model", n_features=samples.shape[1])
    save_libsvm_model(model, "again")
    clear = abs(model.decision_function(samples)) > 1e-9 if "-s 2" in flags else slice(None)
    for name in ("model", "again"):
        theirs(f"predict data {name} out")
        assert_allclose(model.predict(samples)[clear], np.loadtxt("out")[clear], atol=1e-9)
        if hasattr(model, "classes_"):
            theirs(f"predict -b 1 data {name} out")
            order = np.argsort(np.array(Path("out").read_text().split("\n")[0].split()[1:], int))
            assert_allclose(
                model.predict_proba(samples), np.loadtxt("out", skiprows=1)[:, 1 + order], atol=5e-3
            )


@needs_libsvm
def test_held_out_figures_agree_within_the_noise_of_the_folds(kernelrs):
    for target, flags, key in [("three", "", "Accuracy"), ("real", "-s 3", "Mean squared error")]:
        write_data(target)
        leave_one_out = f"train -q -v 150 {flags} data"
        assert_same_text(kernelrs(leave_one_out).out, theirs(leave_one_out))
        assert key in kernelrs(f"train -v 5 -b 1 {flags} data").out and not Path("data.model").exists()
    reports = kernelrs("train -s 3 -b 1 data").out, theirs("train -s 3 -b 1 data")
    assert_allclose(*(float(report.partition("sigma= ")[2].split()[0]) for report in reports), rtol=0.15)


def test_one_class_probabilities_match_the_newer_libsvm(kernelrs):
    svmutil = pytest.importorskip("libsvm.svmutil", reason="libsvm-official is not installed")
    write_data("two")
    write_libsvm("queries", X * 0.9, TARGETS["two"])
    y, queries = svmutil.svm_read_problem("queries")
    reference = svmutil.svm_train(*svmutil.svm_read_problem("data"), "-s 2 -n 0.3 -g 0.02 -e 1e-7 -b 1 -q")
    svmutil.svm_save_model("theirs", reference)
    kernelrs("train -s 2 -n 0.3 -g 0.02 -e 1e-7 -b 1 data ours")
    assert_same_text(Path("ours").read_text(), Path("theirs").read_text(), atol=0.05)
    for name in ("ours", "theirs"):
        labels, _, probabilities = svmutil.svm_predict(y, queries, svmutil.svm_load_model(name), "-b 1 -q")
        kernelrs(f"predict -b 1 queries {name} out")
        assert Path("out").read_text().startswith("label normal outlier\n")
        assert_allclose(np.loadtxt("out", skiprows=1), np.c_[labels, probabilities], atol=1e-9)


@needs_libsvm
@pytest.mark.parametrize("flags", ["", "-l 0", "-l -3 -u 0.5 -y -1 1"])
def test_scaling_matches_byte_for_byte(kernelrs, flags):
    write_libsvm("data", np.c_[X, np.zeros(150), np.ones(150), abs(X[:, 0]) * 1e-9], TARGETS["real"])
    write_libsvm("other", np.c_[X[:9] * 1e7, X[:9, :4]], TARGETS["real"][:9] * 9)
    assert kernelrs(f"scale {flags} -s ours data").out == theirs(f"scale {flags} -s theirs data")
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()
    restored = kernelrs("scale -r theirs other")
    assert restored.out == theirs("scale -r ours other") and "scaled to 0" in restored.err


def test_a_precomputed_kernel_may_leave_its_zeros_out(kernelrs):
    Path("full").write_text("1 0:2 1:0 2:3\n2 0:1 1:2 2:0\n")
    Path("sparse").write_text("1 0:2 2:3\n2 0:1 1:2\n")
    assert "obj = -0.400000" in kernelrs("train -t 4 full").out == kernelrs("train -t 4 sparse").out


def test_a_single_class_and_indices_far_apart(kernelrs):
    Path("one").write_text("4 1:1\n4 2:1\n")
    Path("wide").write_text("1 5:1\n2 268435456:1\n")
    kernelrs("train -b 1 one")
    kernelrs("train -g 1 wide")
    assert "100% (2/2)" in kernelrs("predict -b 1 one one.model out").out
    assert Path("out").read_text() == "labels 4\n4 1\n4 1\n"
    assert "100% (2/2)" in kernelrs("predict wide wide.model out").out
    assert "Support vectors: 2" in kernelrs("info wide.model").out


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("train -c 0 data", 2, "-c: must be"),
        ("train -s 5 data", 2, "-s: must be"),
        ("train absent", 1, "absent: No such file"),
        ("train data data", 1, "would be overwritten"),
        ("train data absent/model", 1, "folder does not exist"),
        ("train real", 1, "For regression use -s 3"),
        ("train -s 1 -n 0.9 data", 1, "infeasible"),
        ("train -t 4 data", 1, "0:serial_number"),
        ("predict -b 1 data model out", 1, "no probability estimates"),
        ("predict model data out", 1, "not a LIBSVM model"),
        ("predict data cut out", 1, "truncated"),
        ("scale -l 1 data", 1, "lower limit"),
        ("scale -r model data", 1, "not a range file"),
    ],
)
def test_a_failure_names_its_cause_and_writes_nothing(kernelrs, line, code, cause):
    write_data("two")
    write_libsvm("real", X, TARGETS["real"])
    kernelrs("train data model")
    Path("cut").write_bytes(Path("model").read_bytes()[:-3])
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert cause in kernelrs(line, code).err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_what_the_format_cannot_hold_is_refused(tmp_path):
    for model, y, cause in [
        (svm.SVC(), CLASS.astype(str), "labels"),
        (svm.SVC(kernel="cosine"), CLASS, "kernel"),
    ]:
        with pytest.raises(ValueError, match=cause):
            save_libsvm_model(model.fit(X, y), tmp_path / "model")
    model = svm.SVC().fit(X, CLASS)
    save_libsvm_model(model, tmp_path / "model")
    assert_array_equal(load_libsvm_model(tmp_path / "model").decision_function(X), model.decision_function(X))


@pytest.mark.parametrize(
    ("setup", "use"),
    [
        ("train -b 1 data file", "predict -b 1 data damaged out"),
        ("train -t 4 -s 3 data file", "predict data damaged out"),
        ("scale -y 0 1 -s file plain", "scale -r damaged plain"),
    ],
)
def test_fuzzed_model_and_range_files_end_cleanly(kernelrs, setup, use):
    Path("data").write_text("1 0:1 1:2 2:1 3:1\n2 0:2 1:1 2:2 3:1\n3 0:3 1:1 2:1 3:2\n")
    Path("plain").write_text("1 1:2 2:1\n2 1:1 3:1\n")
    kernelrs(setup)
    codes = set()
    for content in mutations(Path("file").read_bytes(), 200):
        Path("damaged").write_bytes(content)
        codes.add(main(use.split()))
    assert codes == {0, 1}


def test_train_and_predict_start_without_heavy_imports(kernelrs):
    write_data("two")
    for line in ("train data", "predict data data.model out"):
        command = [sys.executable, "-X", "importtime", "-m", "kernelrs", *line.split()]
        imports = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        assert "numpy" in imports and not re.search(r"\b(sklearn|scipy|pandas|tqdm)\b", imports)


@needs_libsvm
def test_a_tied_vote_goes_where_the_file_sends_it(kernelrs):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 2)), np.tile([7, 2, 9, 4, 1], 40)
    write_libsvm("data", X, y)
    theirs("train data model")
    model = load_libsvm_model("model")
    save_libsvm_model(model, "again")
    for name in ("model", "again"):
        theirs(f"predict data {name} out")
        assert_array_equal(model.predict(X), np.loadtxt("out"))
    first_among_equals = model.classes_[model.decision_function(X).round().argmax(axis=1)]
    assert (model.predict(X) != first_among_equals).any()
    assert_array_equal(model.fit(X, y).predict(X), svm.SVC(gamma=model.gamma).fit(X, y).predict(X))


@needs_libsvm
@pytest.mark.parametrize("labels", ["1 -1", "-1 1", "5 9 2", "9 5 2", "2 9 5"])
def test_a_value_of_zero_votes_as_the_file_says(kernelrs, labels):
    others = len(labels.split()) - 1
    Path("model").write_text(
        f"svm_type c_svc\nkernel_type linear\nnr_class {others + 1}\ntotal_sv 1\n"
        f"rho{' 0' * (2 * others - 1)}\n"
        f"label {labels}\nnr_sv 1{' 0' * others}\nSV\n{'1 ' * others}1:1\n"
    )
    write_libsvm("data", queries := [[0.0], [1.0], [-1.0]], [0, 0, 0])
    save_libsvm_model(model := load_libsvm_model("model"), "again")
    for name in ("model", "again"):
        theirs(f"predict data {name} out")
        assert_array_equal(model.predict(queries), np.loadtxt("out"))


def test_nu_has_to_suit_all_the_rows_and_not_each_fold(kernelrs):
    write_libsvm("data", X[:101], np.arange(101) < 26)
    assert "Cross Validation Accuracy" in kernelrs("train -s 1 -n .514 -v 5 data").out
    assert "infeasible" in kernelrs("train -s 1 -n .52 -v 5 data", 1).err


def test_scaling_keeps_each_qid(kernelrs):
    Path("data").write_text("1 qid:7 1:2\n0 qid:9 1:4\n")
    assert kernelrs("scale data").out == "1 qid:7 1:-1 \n0 qid:9 1:1 \n"
    Path("data").write_text("1 qid:7 1:2\n0 1:4\n")
    assert "only 1 of its 2 samples have a qid" in kernelrs("scale data", 1).err
