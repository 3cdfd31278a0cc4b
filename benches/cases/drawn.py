"""The three engines on the problems of `drawing.py`, with settings that are drawn too."""

from functools import partial

import numpy as np
from cases import neighbors, neural_network, svm
from drawing import PROBLEMS, between, words
from table import Case


def cases(name, problem):
    rng, is_dense = problem.rng("settings"), problem.kind is not words
    C, k, units, batch = (between(rng, *ends) for ends in [(1, 100), (1, 50), (16, 512), (16, 512)])
    machine = "SVC" if problem.classes else "SVR", (name,), {"C": C, "cache_size": 200}
    yield Case("drawn svm fit", f"{name}, C {C}", svm.OURS + svm.PEERS, partial(svm.training, *machine))
    yield Case("drawn svm predict", f"{name}, C {C}", svm.OURS + svm.PEERS, partial(svm.prediction, *machine))
    peers = neighbors.SCANS + neighbors.TREES * (problem.features <= 16) if is_dense else ("scikit-learn",)
    search = partial(neighbors.nearest, name=name, k=k, dtype=np.float32)
    yield Case("drawn neighbours", f"{name}, k {k}", neighbors.OURS + peers, search)
    if problem.classes and is_dense:
        yield neural_network.training("drawn mlp", name, (units,), batch, 10, peers=["torch"])


CASES = sorted(
    (case for name, problem in PROBLEMS.items() for case in cases(name, problem)), key=lambda case: case.group
)
