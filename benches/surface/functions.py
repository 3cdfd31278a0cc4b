"""Neighbour graphs, files, and the command line with its start-up."""

import compileall
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from inputs import ABOUT_CLASSES, CASES, dense
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from subject import FOLDER, OURS, Call, Subject, find, function, sample

from kernelrs import io

DATA, TEST, MODEL, OUTPUT = (FOLDER / name for name in ("data", "test", "model", "output"))


def all_but(*cases):
    return frozenset(CASES) - {"100 rows", "usual", "tenfold", *cases}


def graph(name, reach):
    def contestant(library):
        return function(lambda d: find(library, f"neighbors.{name}")(d.X, reach(d), mode="distance"))

    contestants = {library: contestant(library) for library in (OURS, "scikit-learn")}
    return Subject("neighbours", name, 2000, contestants, without=ABOUT_CLASSES)


def data_file(write, read):
    def calls(data, case):
        yield Call("write", lambda: write(data), lambda _: sample(read()))
        yield Call("read", read)

    return calls


def table(read):
    def calls(data, case):
        pd.DataFrame(dense(data.X)).add_prefix("x").assign(y=data.y).to_csv(DATA, index=False)
        yield Call("read", lambda: read(DATA))

    return calls


def run(*words):
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True).stdout


def model_file(is_ours):
    def calls(data, case):
        model = find(OURS, "svm.SVC")().fit(data.X, data.y)
        io.save_libsvm_model(model, MODEL)
        if is_ours:
            yield Call("write", lambda: io.save_libsvm_model(model, OUTPUT), lambda _: {})
            yield Call("read", lambda: io.load_libsvm_model(MODEL), lambda m: sample(m.n_support_.sum()))
        else:
            from libsvm.svmutil import svm_load_model, svm_save_model

            theirs = svm_load_model(str(MODEL))
            yield Call("write", lambda: svm_save_model(str(OUTPUT), theirs), lambda _: {})
            yield Call("read", lambda: svm_load_model(str(MODEL)), lambda m: sample(m.get_nr_sv()))

    return calls


def commands(is_ours):
    def calls(data, case):
        def command(name, *words):
            ours = [sys.executable, "-m", "kernelrs", name, *(["--threads", 1] * (data.n_jobs == 1))]
            return lambda: run(*(ours if is_ours else [f"svm-{name}"]), *words)

        def objective(report):
            return sample(float(report.partition("obj = ")[2].partition(",")[0]))

        def first_row(text):
            return sample([float(pair.partition(":")[2]) for pair in text.partition("\n")[0].split()[1:]])

        # As pip does when it installs.
        compileall.compile_dir(Path(io.__file__).parents[1], quiet=1)
        io.write_libsvm(DATA, data.X, data.y)
        io.write_libsvm(TEST, data.X_test, data.y_test)
        yield Call("scale", command("scale", DATA), first_row)
        yield Call("train", command("train", DATA, MODEL), objective)
        predict = command("predict", TEST, MODEL, OUTPUT)
        yield Call("predict", predict, lambda _: {"score": np.mean(np.loadtxt(OUTPUT) == data.y_test)})

    return calls


def exported(library):
    def calls(data, case):
        from onnxruntime import InferenceSession

        from kernelrs.onnx import to_onnx

        def score(graph):
            labels = InferenceSession(graph.SerializeToString()).run(None, {"X": data.X_test})[0]
            return {"score": np.mean(np.ravel(labels) == data.y_test)}

        model = find(library, "svm.SVC")().fit(data.X, data.y)
        yield Call("write", lambda: to_onnx(model, data.X[:1]), score)

    return calls


LIBSVM_TEXT = {
    OURS: data_file(lambda d: io.write_libsvm(DATA, d.X, d.y), lambda: io.read_libsvm(DATA)[0]),
    "scikit-learn": data_file(
        lambda d: dump_svmlight_file(d.X, d.y, str(DATA), zero_based=False),
        lambda: load_svmlight_file(DATA, zero_based=False)[0],
    ),
}
TABLES = {OURS: table(io.read_table), "pandas": table(pd.read_csv)}
MODEL_FILES = {OURS: model_file(True), "LIBSVM": model_file(False)}
ONNX = {library: exported(library) for library in (OURS, "scikit-learn")}
COMMANDS = {OURS: commands(True), "LIBSVM": commands(False)}
SUBJECTS = [
    graph("kneighbors_graph", lambda data: 5),
    graph("radius_neighbors_graph", lambda data: data.radius),
    Subject(
        "files", "read_libsvm write_libsvm", 4000, LIBSVM_TEXT, without=all_but("CSR", "wide", "float32")
    ),
    Subject("files", "read_table", 4000, TABLES, without=all_but("wide")),
    Subject("files", "load_libsvm_model save_libsvm_model", 2000, MODEL_FILES, without=all_but("CSR")),
    Subject("files", "to_onnx", 1000, ONNX, without=frozenset(CASES) - {"float32"}),
    Subject("command line", "commands", 2000, COMMANDS, without=all_but("CSR", "wide", "many classes")),
]
