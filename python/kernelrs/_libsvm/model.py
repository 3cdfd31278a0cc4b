"""A model as LIBSVM holds it: its file, and its predictions."""

import contextlib
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelrs import _core
from kernelrs._libsvm.rows import Rows, aligned, parse_rows

# Both in the order of svm-train's numbers.
SVM_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNEL_PARAMETERS = {
    "linear": (),
    "polynomial": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}
CLASSIFIERS, REGRESSORS = SVM_TYPES[:2], SVM_TYPES[3:]
DENSITY_MARKS = 10

_WHOLE = {"degree", "nr_class", "total_sv", "label", "nr_sv"}
_REAL = {"gamma", "coef0", "rho", "probA", "probB", "prob_density_marks"}


class KernelChoice(NamedTuple):
    name: str
    degree: int = 3
    gamma: float = 0.0
    coef0: float = 0.0

    @property
    def parameters(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in KERNEL_PARAMETERS[self.name]}

    def compiled(self) -> _core.Kernel:
        kernel: _core.Kernel = getattr(_core.Kernel, self.name)(**self.parameters)
        return kernel


class Model(NamedTuple):
    svm_type: str
    kernel: KernelChoice
    # Led by their coefficients. A feature's column is its index in the file.
    vectors: Rows
    rho: list[float]
    # Both empty unless classifying.
    labels: list[int]
    counts: list[int]
    # Whichever of probA, probB and prob_density_marks it has.
    calibration: dict[str, list[float]]

    def apply(self, queries: Rows, output: str, threads: int) -> NDArray[np.float64]:
        """As `SvmModel.apply`."""
        n_vectors = len(self.vectors.leading)
        if len(self.labels) == 1:
            return np.full((len(queries.leading), 1), float(output == "probabilities"))
        basis: tuple[_core.Kernel, _core._Samples] | tuple[list[int], int]
        samples: _core._Samples
        if self.kernel.name == "precomputed":
            basis = list(range(n_vectors)), n_vectors
            samples = queries.kernel_values(self.vectors.serial_numbers())
        else:
            vectors, samples = (rows.samples for rows in aligned(self.vectors, queries))
            basis = self.kernel.compiled(), vectors
        sigmoids = [self.calibration.get(key, []) if self.labels else [] for key in ("probA", "probB")]
        counts, intercepts = self.counts or [n_vectors], [-rho for rho in self.rho]
        model = _core.SvmModel(basis, counts, self.vectors.leading.T, intercepts, sigmoids, threads=threads)
        return model.apply(samples, output, threads)

    def predict(self, queries: Rows, threads: int) -> NDArray[np.float64]:
        if self.svm_type in REGRESSORS:
            return self.apply(queries, "pairs", threads).ravel()
        winners = self.apply(queries, "label", threads).ravel().astype(np.intp)
        return np.array(self.labels or [-1, 1], float)[winners]

    def predict_with_probabilities(
        self, queries: Rows, threads: int
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The labels, and a column for each class, or for "normal" and "outlier"."""
        if self.labels:
            probabilities = self.apply(queries, "probabilities", threads)
            return np.array(self.labels, float)[probabilities.argmax(axis=1)], probabilities
        decisions = self.apply(queries, "pairs", threads).ravel()
        passed = np.searchsorted(self.calibration["prob_density_marks"], decisions, side="right")
        normal = np.clip(passed / DENSITY_MARKS, 0.001, 0.999)
        return self.predict(queries, threads), np.column_stack([normal, 1 - normal])

    def text(self, threads: int) -> bytes:
        header: dict[str, Iterable[object]] = {
            "svm_type": [self.svm_type],
            "kernel_type": [self.kernel.name],
            **{name: [value] for name, value in self.kernel.parameters.items()},
            "nr_class": [len(self.labels) or 2],
            "total_sv": [len(self.vectors.leading)],
            "rho": self.rho,
            **({"label": self.labels} if self.labels else {}),
            **self.calibration,
            **({"nr_sv": self.counts} if self.labels else {}),
            "SV": [],
        }
        lines = (" ".join([key, *map(str, values)]) + "\n" for key, values in header.items())
        return "".join(lines).encode() + self.vectors.text(0, threads)


def parse_model(text: bytes, threads: int) -> Model:
    text = text.removeprefix(b"\xef\xbb\xbf")
    if not re.match(rb"\s*svm_type\s", text):
        raise ValueError("it is not a LIBSVM model, which begins with svm_type")
    end = re.search(rb"[\r\n][ \t]*SV[ \t]*(\r\n?|\n)", text)
    # A file that is cut short inside its last line would otherwise pass for another model.
    if end is None or text.rstrip(b" \t")[-1:] not in b"\r\n":
        raise ValueError("the model is truncated: its last line is missing or has no line break")
    lines = text[: end.end()].splitlines()
    header = _Header(lines[:-1])
    svm_type, kernel = header.word("svm_type", SVM_TYPES), header.word("kernel_type", KERNEL_PARAMETERS)
    parameters = {name: header.numbers(name, 1)[0] for name in KERNEL_PARAMETERS[kernel]}
    n_classes, total = int(header.numbers("nr_class", 1)[0]), header.numbers("total_sv", 1)[0]
    if n_classes < 1 or (n_classes != 2 and svm_type not in CLASSIFIERS):
        raise ValueError(f"a {svm_type} model cannot have nr_class {n_classes}")
    if parameters.get("degree", 0) < 0 or parameters.get("gamma", 0) < 0:
        raise ValueError("the degree or gamma is negative")
    rho = header.numbers("rho", math.comb(n_classes, 2))
    labels, counts = (
        [int(number) for number in header.numbers(key, n_classes)] if svm_type in CLASSIFIERS else []
        for key in ("label", "nr_sv")
    )
    if labels and (len(set(labels)) < n_classes or min(counts) < 0 or sum(counts) != total):
        raise ValueError("a label is repeated, or nr_sv does not add up to total_sv")
    sizes = {"probA": len(rho)} | ({"probB": len(rho)} if labels else {})
    if svm_type == "one_class":
        sizes = {"prob_density_marks": DENSITY_MARKS}
    calibration = {
        key: header.numbers(key, size) for key, size in sizes.items() if sizes.keys() & header.keys
    }
    vectors = parse_rows(text[end.end() :], 0, threads, max(1, n_classes - 1), len(lines) + 1)[0]
    if len(vectors.leading) != total:
        raise ValueError(f"total_sv is {total}, but {len(vectors.leading)} support vectors follow")
    choice = KernelChoice(kernel, int(parameters.pop("degree", 3)), **parameters)
    return Model(svm_type, choice, vectors, rho, labels, counts, calibration)


class _Header:
    def __init__(self, lines: list[bytes]) -> None:
        self._lines: dict[str, tuple[int, list[str]]] = {}
        self.keys = self._lines.keys()
        for number, line in enumerate(lines, 1):
            if words := line.decode("ascii", "replace").split():
                if words[0] in self.keys or words[0] not in {"svm_type", "kernel_type", *_WHOLE, *_REAL}:
                    raise ValueError(f"line {number}: {words[0][:40]!r} is unknown or repeated")
                self._lines[words[0]] = number, words[1:]

    def _words(self, key: str, count: int) -> tuple[int, list[str]]:
        if key not in self.keys:
            raise ValueError(f"the model has no line for {key}")
        number, words = self._lines[key]
        if len(words) != count:
            raise ValueError(f"line {number}: {key} has {len(words)} values, but needs {count}")
        return number, words

    def word(self, key: str, choices: Iterable[str]) -> str:
        number, (word,) = self._words(key, 1)
        if word not in choices:
            raise ValueError(f"line {number}: {key} must be one of {', '.join(choices)}")
        return word

    def numbers(self, key: str, count: int) -> list[float]:
        number, words = self._words(key, count)
        with contextlib.suppress(ValueError):
            values = [float(word) for word in words if "_" not in word]
            if len(values) == count and key in _REAL and all(map(math.isfinite, values)):
                return values
            if len(values) == count and all(value % 1 == 0 and abs(value) <= 2**31 for value in values):
                return [int(value) for value in values]
        raise ValueError(f"line {number}: {key} must hold {'whole' if key in _WHOLE else 'finite'} numbers")
