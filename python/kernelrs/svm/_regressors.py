"""Support vector regression."""

from typing import Any, ClassVar

from sklearn.base import RegressorMixin

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._validation import Doubles, MatrixLike, finite_doubles, validate_target
from kernelrs.svm._base import C_RULE, NU_RULE, BaseSVM


class BaseSVR(RegressorMixin, BaseSVM):
    def _targets(self, y: Any, weights: Doubles) -> tuple[Doubles, list[float]]:
        return finite_doubles(validate_target(self, y, len(weights)), "y"), [1.0]

    def predict(self, X: MatrixLike) -> Doubles:
        """The regression function, in float64."""
        return self._apply(X, "pairs").ravel()


class SVR(BaseSVR):
    """Epsilon-support vector regression.

    Parameters
    ----------
    C : float, default=1.0
        The cost of an error beyond `epsilon`. Infinity allows none.
    epsilon : float, default=0.1
        Errors up to this size cost nothing.
    {common}
    """

    _rules: ClassVar = {**BaseSVM._rules, "C": C_RULE, "epsilon": rules.NON_NEGATIVE}

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> _core.Formulation:
        return _core.Formulation.epsilon_svr(self.C, self.epsilon)


class NuSVR(BaseSVR):
    """Nu-support vector regression, which finds its own epsilon.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the samples lies outside the tube, and at least this share supports it.
    C : float, default=1.0
        The cost of an error beyond the tube.
    {common}
    """

    _rules: ClassVar = {**BaseSVM._rules, "nu": NU_RULE, "C": rules.POSITIVE}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> _core.Formulation:
        return _core.Formulation.nu_svr(self.C, self.nu)
