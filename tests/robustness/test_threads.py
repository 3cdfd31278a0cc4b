"""Calls that overlap do not wait for one another."""

import subprocess
import sys

import pytest

# Each pair of classes reports from a worker, so all the workers of the fit wait while the callback runs.
NESTED = """
import numpy as np
from kernelrs.svm import SVC
from sklearn.callback import FitCallback

random = np.random.default_rng(0)
X, y = random.normal(size=(1500, 10)), random.integers(4, size=1500)
other = SVC(n_jobs=2).fit(X, y)
expected = other.predict(X)

class Nesting(FitCallback):
    def __init__(self, depth): self.depth = depth
    def on_fit_task_end(self, estimator, context):
        if depth := self.depth:
            self.depth = 0
            print((other.predict(X) == expected).all())
            SVC(n_jobs=2).set_callbacks(Nesting(depth - 1)).fit(X, y)

SVC(n_jobs=2).set_callbacks(Nesting(6)).fit(X, y)
"""


def test_callbacks_may_call_the_core_more_deeply_than_there_are_pools():
    done = subprocess.run([sys.executable, "-c", NESTED], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["True"] * 6, done.stderr


# The first filter is too weak for clusters this far apart, so each first search builds a second one.
FORKED = """
import os, signal, threading, time
import numpy as np
from kernelrs.neighbors import NearestNeighbors
from kernelrs.svm import SVC

def child_succeeds(call):
    if not (child := os.fork()):
        signal.alarm(60)
        call()
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0

random = np.random.default_rng(0)
X = random.normal(size=(20_000, 64)) + random.normal(size=(4, 64))[np.arange(20_000) % 4] * 1e6
for delay in np.linspace(0, 0.02, 12):
    model = NearestNeighbors(algorithm="brute", n_jobs=1).fit(X)
    threading.Thread(target=model.kneighbors, args=[X[:150]]).start()
    time.sleep(delay)
    assert child_succeeds(lambda: model.kneighbors(X[:150]))

inside, done = threading.Event(), threading.Event()
model = SVC(kernel=lambda A, B: (inside.set(), done.wait(), A @ B.T)[-1])
threading.Thread(target=model.fit, args=[np.eye(2), [0, 1]], daemon=True).start()
inside.wait()
assert child_succeeds(lambda: model.set_params(kernel="rbf").fit(np.eye(2), [0, 1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forking with threads is unsafe elsewhere")
def test_a_child_does_not_wait_for_its_parents_threads():
    done = subprocess.run([sys.executable, "-c", FORKED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


# The bindings' lazy cells import while they are locked, so an import by native code is when to fork.
FIRST_CALLS = """
import builtins, os, signal
import numpy as np
from kernelrs.neighbors import NearestNeighbors
from kernelrs.svm import SVC

def first_calls():
    X = np.eye(4)
    NearestNeighbors(n_neighbors=2).fit(X).kneighbors(X)
    SVC(shrinking=np.True_).fit(X, np.arange(4) % 2).predict(X)

def forking_import(*args, **kwargs):
    # An import statement passes None or a tuple here.
    if args[3:4] != ([],):
        return plain_import(*args, **kwargs)
    if not (child := os.fork()):
        builtins.__import__ = plain_import
        signal.alarm(60)
        first_calls()
        os._exit(0)
    children.append(child)
    return plain_import(*args, **kwargs)

plain_import, builtins.__import__, children = builtins.__import__, forking_import, []
first_calls()
builtins.__import__ = plain_import
print(sum(os.waitpid(child, 0)[1] != 0 for child in children))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forking with threads is unsafe elsewhere")
def test_a_child_may_be_forked_during_the_first_calls_of_the_process():
    done = subprocess.run([sys.executable, "-c", FIRST_CALLS], capture_output=True, text=True)
    assert done.stdout.split() == ["0"], done.stderr
