"""Training with svm-train's conventions: its order of labels, its probabilities and its report."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelrs import _core
from kernelrs._libsvm.model import CLASSIFIERS, DENSITY_MARKS, REGRESSORS, KernelChoice, Model
from kernelrs._libsvm.rows import Rows, aligned

LAPLACE_NOTE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)


class Settings(NamedTuple):
    svm_type: str
    kernel: KernelChoice
    cost: float
    nu: float
    epsilon: float
    cache_megabytes: float
    tol: float
    shrinking: bool
    probability: bool
    class_weights: dict[int, float]
    threads: int
    progress: Callable[[str, float, float], bool] | None

    def formulation(self) -> _core.Formulation:
        arguments = {
            "c_svc": (self.cost, False),
            "epsilon_svr": (self.cost, self.epsilon),
            "nu_svr": (self.cost, self.nu),
        }
        build: Callable[..., _core.Formulation] = getattr(_core.Formulation, self.svm_type)
        return build(*arguments.get(self.svm_type, (self.nu,)))

    def weight(self, label: int) -> float:
        return self.class_weights.get(label, 1.0) if self.svm_type == "c_svc" else 1.0


def train(rows: Rows, settings: Settings) -> tuple[Model, _core.SvmFit | None]:
    """The model, and the solver's account of it unless there is a single class."""
    kind, targets = settings.svm_type, rows.labels
    labels: list[int] = []
    if kind in CLASSIFIERS:
        labels, targets = _number_classes(targets)
    elif kind == "one_class":
        targets = np.zeros(len(targets))
    calibration: dict[str, list[float]] = (
        {"probA": [], "probB": []} if labels and settings.probability else {}
    )
    if len(labels) == 1:
        return Model(kind, settings.kernel, rows.take(np.arange(0)), [], labels, [0], calibration), None
    is_precomputed = settings.kernel.name == "precomputed"
    fit = _core.SvmTrainer(
        settings.formulation(),
        tol=settings.tol,
        shrinking=settings.shrinking,
        cache_megabytes=settings.cache_megabytes,
        max_iter=None,
        max_time=None,
        probability_seed=0 if calibration else None,
    ).train(
        None if is_precomputed else settings.kernel.compiled(),
        rows.kernel_values(rows.serial_numbers()) if is_precomputed else aligned(rows)[0].samples,
        targets,
        np.ones(len(targets)),
        class_weights=[settings.weight(label) for label in labels] or [1.0],
        warm_start=None,
        threads=settings.threads,
        progress=settings.progress,
    )
    if fit.early_stop:
        warnings.warn(f"the solver stalled at a gap of {fit.gaps.max():.3g}. Scale the data.", stacklevel=2)
    if is_precomputed:
        vectors = serial_rows(fit.coefficients.T, rows.serial_numbers()[fit.support])
    else:
        vectors = rows.take(fit.support)._replace(leading=fit.coefficients.T)
    calibration = dict(zip(calibration, fit.sigmoids.tolist(), strict=False))
    counts = fit.counts.tolist() if labels else []
    model = Model(
        kind, settings.kernel, vectors, (0.0 - fit.intercepts).tolist(), labels, counts, calibration
    )
    if settings.probability and kind in REGRESSORS:
        calibration["probA"] = [_laplace_scale(rows, settings)]
    elif settings.probability and kind == "one_class":
        calibration.update(_density_marks(model.apply(rows, "pairs", settings.threads).ravel()))
    return model, fit


def serial_rows(coefficients: NDArray[np.float64], serial_numbers: NDArray[np.integer]) -> Rows:
    """The support vectors of a precomputed kernel."""
    count = len(serial_numbers)
    return Rows(
        coefficients, serial_numbers.astype(float), np.zeros(count, np.int32), np.arange(count + 1), 1
    )


def are_labels(values: NDArray[np.number]) -> NDArray[np.bool_]:
    """LIBSVM holds a class label in a C int."""
    fits: NDArray[np.bool_] = (values % 1 == 0) & (np.abs(values) < 2**31)
    return fits


def _number_classes(targets: NDArray[np.float64]) -> tuple[list[int], NDArray[np.float64]]:
    """The labels in order of appearance, except that +1 precedes -1, and each row's position among them."""
    labels, firsts, positions = np.unique(targets, return_index=True, return_inverse=True)
    if len(strays := labels[~are_labels(labels)]):
        raise ValueError(
            f"the class label {strays[0]} is not a 32-bit integer. For regression use -s 3 or -s 4"
        )
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else firsts.argsort()
    return labels[order].astype(int).tolist(), order.argsort()[positions].astype(float)


def cross_validate(rows: Rows, settings: Settings, n_folds: int) -> NDArray[np.float64]:
    """Each row's prediction when its fold is held out. The folds are seeded, and stratified by class."""
    order = np.random.default_rng(0).permutation(len(rows.leading))
    is_classifier = settings.svm_type in CLASSIFIERS
    if is_classifier:
        order = order[rows.labels[order].argsort(kind="stable")]
    settings = settings._replace(probability=settings.probability and is_classifier)
    folds, predictions = order.argsort() % n_folds, np.empty(len(order))
    for fold in range(min(n_folds, len(order))):
        held_out = np.flatnonzero(folds == fold)
        kept = rows.take(np.flatnonzero(folds != fold))
        model = train(kept, _for_fold(settings, rows, kept))[0]
        if settings.probability:
            predictions[held_out] = model.predict_with_probabilities(rows.take(held_out), settings.threads)[0]
        else:
            predictions[held_out] = model.predict(rows.take(held_out), settings.threads)
    return predictions


def _for_fold(settings: Settings, rows: Rows, kept: Rows) -> Settings:
    """A nu that suits all the rows may be a little too large for a fold."""
    if settings.svm_type != "nu_svc" or settings.nu > _largest_nu(rows) * (1 + 1e-12):
        return settings
    return settings._replace(nu=min(settings.nu, _largest_nu(kept)))


def _largest_nu(rows: Rows) -> float:
    counts = np.unique(rows.labels, return_counts=True)[1]
    return float(2 * counts.min() / (counts.min() + counts.max()))


def _laplace_scale(rows: Rows, settings: Settings) -> float:
    """The mean held-out error, without the errors beyond five standard deviations (Lin and Weng, 2004)."""
    errors = abs(rows.labels - cross_validate(rows, settings, 5))
    return float(errors[errors <= 5 * math.sqrt(2) * errors.mean()].mean())


def _density_marks(decisions: NDArray[np.float64]) -> dict[str, list[float]]:
    """The middles of five equally filled bins on each side of zero (Que and Lin, 2022)."""
    bins, decisions = DENSITY_MARKS // 2, np.sort(decisions)
    outside, inside = decisions[decisions < 0], decisions[decisions >= 0]
    if min(len(outside), len(inside)) < bins:
        warnings.warn(f"fewer than {bins} rows lie on one side: too few for probabilities.", stacklevel=2)
        return {}
    steps = np.arange(bins)
    edges = np.r_[outside[steps * len(outside) // bins], 0, inside[(steps + 1) * len(inside) // bins - 1]]
    return {"prob_density_marks": ((edges[:-1] + edges[1:]) / 2).tolist()}


def report(rows: Rows, settings: Settings, model: Model, fit: _core.SvmFit | None) -> Iterator[str]:
    """The lines that svm-train prints."""
    if fit is None:
        yield "WARNING: training data in only one class."
    else:
        outcomes = zip(fit.steps, fit.objectives, model.rho, _pairs(rows, settings, model), strict=True)
        for steps, objective, rho, (sizes, bounds, n_rows) in outcomes:
            yield f"*\noptimization finished, #iter = {steps}"
            if model.svm_type == "nu_svc":
                bounds = np.full(len(sizes), sizes.sum() / (settings.nu * n_rows))
                yield f"C = {bounds.max(initial=0):f}"
            is_bounded = sizes >= bounds * (1 - 1e-9)
            if model.svm_type == "nu_svr":
                yield f"epsilon = {_tube_width(rows, model, fit.support, is_bounded, settings.threads):f}"
            elif model.svm_type in ("c_svc", "epsilon_svr") and len(set(bounds.tolist())) <= 1:
                yield f"nu = {(sizes / bounds).sum() / n_rows:f}"
            yield f"obj = {objective + 0.0:f}, rho = {rho:f}"
            yield f"nSV = {len(sizes)}, nBSV = {is_bounded.sum()}"
    if model.labels:
        yield f"Total nSV = {sum(model.counts)}"
    elif "probA" in model.calibration:
        yield f"{LAPLACE_NOTE} {model.calibration['probA'][0]:g}"


def _pairs(
    rows: Rows, settings: Settings, model: Model
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64], int]]:
    """For each pair of classes: the sizes of its non-zero coefficients, their bounds, and its rows."""
    sizes, bound = abs(model.vectors.leading), settings.formulation().bound
    if not model.labels:
        yield sizes[:, 0], np.full(len(sizes), bound), len(rows.leading)
    by_class = np.split(sizes, np.cumsum(model.counts, dtype=int)[:-1])
    totals = [int((rows.labels == label).sum()) for label in model.labels]
    for first, second in itertools.combinations(range(len(model.labels)), 2):
        sides = [side[side > 0] for side in (by_class[first][:, second - 1], by_class[second][:, first])]
        bounds = [bound * settings.weight(model.labels[side]) for side in (first, second)]
        yield np.concatenate(sides), np.repeat(bounds, list(map(len, sides))), totals[first] + totals[second]


def _tube_width(
    rows: Rows, model: Model, support: NDArray[np.int32], is_bounded: NDArray[np.bool_], threads: int
) -> float:
    """Free support vectors lie on the tube, and the others outside it."""
    nearest = rows.take(support if is_bounded.all() else support[~is_bounded][:100])
    errors = abs(nearest.labels - model.predict(nearest, threads))
    return float(errors.min() if is_bounded.all() else errors.mean()) if len(errors) else 0.0
