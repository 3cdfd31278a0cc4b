"""The kernel Fisher discriminant (Mika et al., 1999; Baudat and Anouar, 2000).

It solves M u = l (N + alpha I) u, for the scatters M between and N within classes of the kernel's columns.
The solutions span the same space as the ridge regressions of the class indicators on those columns, so
those come first, and the eigenproblem is solved among them.
"""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import pinvh

from kernelrs import _parameters as rules
from kernelrs._algebra.basis import BasisRidge
from kernelrs._algebra.covariance import class_moments
from kernelrs._algebra.dual import DualRidge
from kernelrs._algebra.model import CANDIDATES, KernelModel, Path, choose_by_loo
from kernelrs._algebra.scores import SignedTargets, as_decision, class_labels
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, MatrixLike, validate_samples
from kernelrs.discriminant_analysis._projection import Discriminant
from kernelrs.kernels._bound import BoundKernel
from kernelrs.kernels._learned import refuse_label_leak
from kernelrs.kernels._names import is_precomputed


class KernelFisherDiscriminant(Discriminant, KernelModel):
    """Fisher's discriminant in a kernel's feature space, as a classifier and as a projection.

    Parameters
    ----------
    n_components : int, default=n_classes - 1
        How many axes `transform` gives. Decisions use them all.
    alpha : float or list of floats, default=0.03
        The lambda in N + lambda I. From a list, one decomposition finds the value whose regression on the
        classes has the least squared leave-one-out error. That score is approximate, since a sample that is
        left out of the loss stays in the expansion.
    kernel : str, Kernel or callable, default="rbf"
    degree : float, default=3
    gamma : float, "scale" or "auto", default="scale"
    coef0 : float, default=0.0
        These four are as for `kernelrs.svm.SVC`.
    threshold : {"auto", "svm", "means"}, default="auto"
        "svm" fits a linear soft-margin SVM to the standardised projections of two classes. "means" takes the
        nearest projected mean. "auto" is "svm" for two classes and "means" for more.
    C : float, default=1.0
        That SVM's penalty.
    n_basis : int, default=None
        Expands on this many distinct random samples, while all samples stay in the scatters. Memory then
        grows as the square of this number, and not of the number of samples.
    random_state : int or RandomState, default=None
        Draws those samples.
    n_jobs : int, default=all cores
        Threads for the kernel. Those of LAPACK are set through threadpoolctl.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    support_ : ndarray of shape (n_support,)
    support_vectors_ : ndarray or sparse matrix of shape (n_support, n_features)
    dual_coef_ : ndarray of shape (n_classes - 1, n_support)
        The axes u, scaled so that u'(N + alpha I)u = n_samples.
    projected_means_ : ndarray of shape (n_classes, n_classes - 1)
    explained_variance_ratio_ : ndarray of shape (n_components,)
    kernel_ : Kernel, callable or "precomputed"
    alpha_ : float
    leave_one_out_errors_ : ndarray of shape (len(alpha),)
        The score of each value, if `alpha` is a list.
    """

    _rules: ClassVar = KernelModel._rules | {
        "n_components": rules.NONE | rules.integer(1),
        "alpha": CANDIDATES,
        "threshold": rules.one_of("auto", "svm", "means"),
        "C": rules.POSITIVE,
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: ArrayLike = 0.03,
        kernel: Any = "rbf",
        degree: float = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        threshold: str = "auto",
        C: float = 1.0,
        n_basis: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.threshold = threshold
        self.C = C
        self.n_basis = n_basis
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Finds the axes and the thresholds."""
        with self._fitting():
            samples = validate_samples(self, X, reset=True)
            self.classes_, labels = class_labels(self, y, samples.shape[0])
            n_axes, ones = len(self.classes_) - 1, np.ones(len(labels))
            if self.threshold == "svm" and n_axes > 1:
                raise ValueError('threshold="svm" separates two classes only. Use "means".')
            self._choose_support(samples, labels, ones)
            threads = thread_count(self.n_jobs)
            bound = self._bound()
            # Of the basis against itself, only one triangle is computed.
            is_basis = self.n_basis is None and not is_precomputed(bound.kernel)
            bound, samples = bound.tabulated(bound.basis if is_basis else samples, threads)
            # The indicators sum to a constant, so one of them is redundant.
            span = self._regress(bound, samples, labels)[:, :n_axes]
            projections = bound.product(span, threads)(samples, threads)
            moments = class_moments(projections, labels, ones, "tied")
            shares = moments.counts / len(labels)
            offsets = moments.offsets_from_mean(shares)
            within = moments.pooled() + self.alpha_ / len(labels) * span.T @ span
            axes = self._find_axes(offsets, pinvh(within, rtol=1e-12) @ offsets.T, shares, n_axes)
            self.dual_coef_, self._offsets = axes.T @ span.T, -shares @ moments.means @ axes
            self.projected_means_ = offsets @ axes
            if self.threshold == "means" or n_axes > 1:
                self._slopes = self.projected_means_.T
                self._intercepts = -np.square(self.projected_means_).sum(axis=1) / 2
            else:
                self._fit_margin(projections @ axes + self._offsets, labels)
        return self

    def transform(self, X: MatrixLike) -> Doubles:
        """The projection, centred on the training samples, of shape (n_samples, n_components)."""
        return self._outputs(X)[:, : self._n_features_out]

    def decision_function(self, X: MatrixLike) -> Doubles:
        """Of shape (n_samples,) and favouring the second class of two, or else one score per class."""
        return as_decision(self._outputs(X) @ self._slopes + self._intercepts)

    def _regress(self, bound: BoundKernel, X: Matrix, labels: NDArray[np.intp]) -> Doubles:
        """Chooses alpha, and returns the coefficients of the ridge regression on the classes."""
        ridges = np.array(self.alpha, dtype=np.float64, ndmin=1).tolist()
        threads, ones = thread_count(self.n_jobs), np.ones(len(labels))
        targets, is_list = SignedTargets(labels, len(self.classes_)), bool(np.ndim(self.alpha))
        # The spectrum of K gives that of K^2 for less than forming it would cost.
        is_dual = is_list and self.n_basis is None
        path: Path
        if is_dual:
            path = DualRidge(self._gram(bound, X, copies=3), targets[:], ones, ridges, squared=True)
        else:
            path = BasisRidge(bound, X, targets, ones, ridges, threads)
        best = 0
        self.__dict__.pop("leave_one_out_errors_", None)
        if is_list:
            refuse_label_leak(self.kernel, "A list of alphas")
            best, self.leave_one_out_errors_ = choose_by_loo(path)
        self.alpha_: float = ridges[best]
        coefficients = path.solve(self.alpha_)[0]
        return bound.product(coefficients, threads)(X, threads) if is_dual else coefficients

    def _fit_margin(self, projections: Doubles, labels: NDArray[np.intp]) -> None:
        from kernelrs.svm import SVC

        spread = projections.std() or 1.0
        margin = SVC(kernel="linear", gamma=1.0, C=self.C, n_jobs=self.n_jobs).fit(
            projections / spread, labels
        )
        self._slopes = np.array([[0, margin.coef_.item() / spread]])
        self._intercepts = np.array([0, margin.intercept_.item()])
