"""Calls that overlap do not wait for one another."""

import subprocess
import sys

# Each pair of classes reports from a worker, so all the workers of the fit wait while the callback runs.
NESTED = """
import numpy as np
from kernelrs.svm import SVC

random = np.random.default_rng(0)
X, y = random.normal(size=(1500, 10)), random.integers(4, size=1500)
other = SVC(n_jobs=2).fit(X, y)
expected = other.predict(X)

class Nesting:
    def __init__(self, depth): self.depth = depth
    def setup(self, *args, **kwargs): pass
    def teardown(self, *args, **kwargs): pass
    def on_fit_task_begin(self, estimator, context): pass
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
