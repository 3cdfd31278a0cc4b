"""LIBSVM's text, and the command line with its start-up included."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from datasets import load
from table import Case, Trial, WrongAnswer

from kernelrs.io import read_libsvm, write_libsvm

SCRATCH = tempfile.TemporaryDirectory()
DATA, MODEL, OUTPUT = (Path(SCRATCH.name) / name for name in ("data", "model", "output"))
KERNELRS = [sys.executable, "-m", "kernelrs"]


def written(folder, name, rows=None):
    data = load(folder, name, rows, scaled=False)
    write_libsvm(DATA, data.X, data.y)
    return data


def reading(name, folder, contestant):
    from sklearn.datasets import load_svmlight_file

    data = written(folder, name)
    read = read_libsvm if contestant == "kernelrs" else partial(load_svmlight_file, zero_based=False)

    def check(result):
        if not np.array_equal(result[0].toarray(), data.X):
            raise WrongAnswer("the matrix differs")
        return f"{DATA.stat().st_size / 1e6:.1f} MB"

    return Trial(lambda: read(DATA, n_features=data.X.shape[1]), check)


def writing(name, folder, contestant):
    from sklearn.datasets import dump_svmlight_file

    data = load(folder, name, scaled=False)
    if contestant == "kernelrs":
        return Trial(lambda: write_libsvm(DATA, data.X, data.y))
    return Trial(lambda: dump_svmlight_file(data.X, data.y, str(DATA), zero_based=False))


def command(*words):
    return lambda: subprocess.run(words, check=True, capture_output=True, text=True).stdout


def training(folder, contestant):
    written(folder, "a9a")
    program = [*KERNELRS, "train"] if contestant == "kernelrs" else [contestant]
    return Trial(command(*program, DATA, MODEL), lambda report: report[report.index("obj") :].split("\n")[0])


def starting(action, folder, contestant):
    written(folder, "heart_scale", 50)
    train = command(*KERNELRS, "train", DATA, MODEL)
    train()
    if contestant != "kernelrs":
        return Trial(command(sys.executable, "-c", "import sklearn.svm"))
    return Trial(train if action == "train" else command(*KERNELRS, "predict", DATA, MODEL, OUTPUT))


LIBRARIES = ("kernelrs", "scikit-learn")
CASES = [
    *(Case("read_libsvm", name, LIBRARIES, partial(reading, name)) for name in ("a9a", "cod_rna", "usps")),
    *(Case("write_libsvm", name, LIBRARIES, partial(writing, name)) for name in ("a9a", "cod_rna")),
    Case("command", "train on a9a", ("kernelrs", "svm-train"), training),
    *(
        Case("start-up", action, ("kernelrs", "import sklearn.svm"), partial(starting, action))
        for action in ("train", "predict")
    ),
]
