"""Ways to search one box. Each runs until it converges, or until its trials raise `BudgetSpent`."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from kernelrs._validation import Doubles
from kernelrs.model_selection._space import Box
from kernelrs.model_selection._trials import Trials

# Finer steps than a fifth of a parameter's value only follow noise.
FINEST_STEP = math.log(1.2)
# The budget ends a run, and not the optimiser's own count.
ENDLESS = 10**9


class Task(NamedTuple):
    box: Box
    trials: Trials
    # The evaluations to plan for.
    budget: int
    rng: np.random.RandomState

    def losses(self, points: Iterable[Doubles]) -> Doubles:
        return self.trials.losses([self.box.parameters(point) for point in points])

    @property
    def limits(self) -> Any:
        return self.box.bounds.T.tolist()


def grid(task: Task) -> None:
    low, high = task.box.bounds
    size = int(task.budget ** (1 / len(low)) + 1e-9)
    if size < 2:
        raise ValueError(
            f"A grid on {len(low)} axes needs max_evaluations of 2^{len(low)} for each set of choices."
        )
    *outer, last = np.linspace(low, high, size).T
    for others in itertools.product(*outer):
        task.losses(np.array([*others, value]) for value in last)


def pattern(task: Task) -> None:
    """Compass search: move to the best neighbour along an axis, or else halve the step."""
    low, high = task.box.bounds
    centre, steps = (low + high) / 2, (high - low) / 4
    # Powers of two of the first step are exact, so a point that comes up again is recognised.
    place, size, moves = (
        np.zeros(len(low)),
        1.0,
        np.vstack([np.zeros(len(low)), np.eye(len(low)), -np.eye(len(low))]),
    )
    while size == 1 or size * steps.max() >= FINEST_STEP:
        places = (place + size * moves).clip(-2, 2)
        best = task.losses(centre + places * steps).argmin()
        place, size = places[best], size if best else size / 2


def gradient(task: Task) -> None:
    """L-BFGS-B from the middle, on the criterion's logarithm where it has one, which gives steps a scale."""

    def loss(point: Doubles) -> tuple[float, Doubles]:
        [trial] = task.trials.run([task.box.parameters(point)])
        if trial.status == "failed" or trial.gradient is None:
            # Finite, so that the line search backs away.
            return 1e3, np.zeros(len(point))
        value = max(-trial.score, 1e-300)
        return math.log(value), -task.box.flattened(trial.gradient) / value

    # Its first step is the gradient itself, and on a gentle slope gains so little that it stops there.
    # In these units, that step changes some parameter by a factor of e.
    middle = task.box.bounds.mean(axis=0)
    unit = float(abs(loss(middle)[1]).max().clip(1e-6, 1)) ** -0.5

    def scaled(point: Doubles) -> tuple[float, Doubles]:
        value, slopes = loss(middle + unit * point)
        return value, unit * slopes

    limits = ((task.box.bounds - middle) / unit).T.tolist()
    options: Any = {"ftol": 1e-3, "gtol": 1e-3, "maxls": 8}
    optimize.minimize(scaled, 0 * middle, jac=True, method="L-BFGS-B", bounds=limits, options=options)


def annealing(task: Task) -> None:
    anneal: Any = optimize.dual_annealing
    anneal(
        lambda point: min(task.losses([point])[0], 1e300),
        task.limits,
        x0=task.box.bounds.mean(axis=0),
        # SciPy's own temperature suits thousands of evaluations. This one shortens the jumps within dozens.
        initial_temp=float(np.ptp(task.box.bounds, axis=0).max()),
        maxiter=ENDLESS,
        maxfun=ENDLESS,
        no_local_search=True,
        seed=task.rng,
    )


def genetic(task: Task) -> None:
    """Differential evolution, a generation at a time."""
    (low, high), evolve = task.box.bounds, cast("Any", optimize.differential_evolution)
    size = max(5, min(5 * len(low), task.budget // 5))
    sampler: Any = qmc.LatinHypercube
    evolve(
        lambda points: task.losses(points.T).clip(max=1e100),
        task.limits,
        init=low + (high - low) * sampler(len(low), seed=task.rng).random(size),
        maxiter=ENDLESS,
        tol=0,
        polish=False,
        updating="deferred",
        vectorized=True,
        seed=task.rng,
    )


METHODS: dict[str, Callable[[Task], None]] = {
    method.__name__: method for method in (grid, pattern, gradient, annealing, genetic)
}
