"""Converts between our estimators and LIBSVM's model files."""

import itertools
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from kernelrs import kernels, svm
from kernelrs._files import FilePath, naming, read_bytes, write_bytes
from kernelrs._libsvm.model import KERNEL_PARAMETERS, SVM_TYPES, KernelChoice, Model, parse_model
from kernelrs._libsvm.rows import Rows
from kernelrs._libsvm.training import are_labels, serial_rows
from kernelrs._threads import thread_count
from kernelrs.io._libsvm_data import index_of_first_column, to_sparse
from kernelrs.kernels._names import is_precomputed, named

_ESTIMATORS = dict(zip(SVM_TYPES, (svm.SVC, svm.NuSVC, svm.OneClassSVM, svm.SVR, svm.NuSVR), strict=True))
_KERNELS = {
    kernels.Linear: "linear",
    kernels.Polynomial: "polynomial",
    kernels.RBF: "rbf",
    kernels.Sigmoid: "sigmoid",
}


def load_libsvm_model(path: FilePath, *, n_features: int | None = None, zero_based: bool = False) -> Any:
    """Reads a model that `svm-train` or `kernelrs train` wrote.

    The file does not hold C, nu or epsilon, which keep their defaults. The classes are sorted, but a tied
    vote goes to the one that the file lists first, as in `svm-predict`.

    Parameters
    ----------
    path : str or path
    n_features : int, default=as many as the support vectors need
        The width of the samples to predict, which the file does not record. For a precomputed kernel, the
        number of training samples.
    zero_based : bool, default=False
        Whether the first column has index 0, and not 1.

    Returns
    -------
    SVC, NuSVC, OneClassSVM, SVR or NuSVR
        Fitted, for dense or sparse input.
    """
    first_index = index_of_first_column("load_libsvm_model", zero_based)
    with naming(path):
        model = parse_model(read_bytes(path), thread_count(None))
        if len(model.labels) == 1:
            raise ValueError("the model has a single class")
        order = np.argsort(model.labels)
        is_sorted = model.labels == sorted(model.labels)
        model = model if is_sorted else _reordered(model, order.tolist())
        rows, name = model.vectors, model.kernel.name
        estimator = _ESTIMATORS[model.svm_type](
            kernel="poly" if name == "polynomial" else name, **model.kernel.parameters
        )
        X: Any
        if name == "precomputed":
            support = rows.serial_numbers() - 1
            width = to_sparse(rows._replace(width=int(support.max(initial=0)) + 1), n_features).shape[1]
            estimator.kernel_, X = name, np.broadcast_to(0.0, (width, width))
        else:
            if rows.features.min(initial=1) < first_index:
                raise ValueError("it has a feature with index 0. Pass zero_based=True")
            shifted = rows._replace(
                features=rows.features - first_index, width=max(1, rows.width - first_index)
            )
            support, X = np.arange(len(rows.leading)), to_sparse(shifted, n_features)
            estimator.kernel_ = named(name, model.kernel.parameters)
    if model.labels:
        estimator.classes_, estimator.class_weight_ = np.array(model.labels), np.ones(len(model.labels))
        estimator.probability = bool(model.calibration)
    if not is_sorted:
        estimator._vote_order = order.argsort()
    estimator.n_features_in_ = X.shape[1]
    estimator._adopt(_as_fit(model, support), X, estimator._formulation())
    estimator._drop_handle()
    return estimator


def _as_fit(model: Model, support: Any) -> Any:
    """Stands in for an `SvmFit`. What the file does not record is NaN or zero."""
    has_sigmoids = model.labels and model.calibration
    return SimpleNamespace(
        support=support.astype(np.int32),
        counts=np.array(model.counts or [len(support)], np.int32),
        coefficients=np.ascontiguousarray(model.vectors.leading.T),
        intercepts=-np.array(model.rho),
        sigmoids=np.array(list(model.calibration.values()) if has_sigmoids else [[], []]),
        **{name: np.full(len(model.rho), np.nan) for name in ("gaps", "objectives", "margins")},
        steps=np.zeros(len(model.rho), np.int32),
        kernel_values=0,
        early_stop=None,
    )


def _reordered(model: Model, order: list[int]) -> Model:
    """The same classifier with its classes in that order. A pair whose classes swap changes its sign."""
    members = np.split(np.arange(sum(model.counts)), np.cumsum(model.counts)[:-1])
    blocks = []
    for position, own in enumerate(order):
        others = np.delete(order, position)
        signs = np.where((others > own) == (np.arange(len(others)) >= position), 1, -1)
        blocks.append(model.vectors.leading[np.ix_(members[own], others - (others > own))] * signs)
    old_pairs = {pair: index for index, pair in enumerate(itertools.combinations(range(len(order)), 2))}
    pairs = [
        (old_pairs[min(a, b), max(a, b)], 1 if a < b else -1) for a, b in itertools.combinations(order, 2)
    ]
    return model._replace(
        vectors=model.vectors.take(np.concatenate([members[own] for own in order]))._replace(
            leading=np.concatenate(blocks)
        ),
        rho=[sign * model.rho[pair] for pair, sign in pairs],
        labels=[model.labels[own] for own in order],
        counts=[model.counts[own] for own in order],
        calibration={
            key: [values[pair] * (sign if key == "probB" else 1) for pair, sign in pairs]
            for key, values in model.calibration.items()
        },
    )


def save_libsvm_model(model: Any, path: FilePath, *, zero_based: bool = False) -> None:
    """Writes, atomically, a model that `svm-predict` reads.

    Parameters
    ----------
    model : SVC, NuSVC, OneClassSVM, SVR or NuSVR
        Fitted, with one of LIBSVM's five kernels, and with integers as class labels.
    path : str or path
    zero_based : bool, default=False
        Whether the first column has index 0, and not 1.
    """
    first_index = index_of_first_column("save_libsvm_model", zero_based)
    svm_type = next((name for name, kind in _ESTIMATORS.items() if isinstance(model, kind)), None)
    if svm_type is None:
        raise TypeError(f"LIBSVM's format cannot hold a {type(model).__name__}. Use kernelrs.io.save.")
    check_is_fitted(model)
    classes = getattr(model, "classes_", np.empty(0))
    if classes.dtype.kind not in "biuf" or not are_labels(classes.astype(float)).all():
        raise ValueError("LIBSVM's format needs 32-bit integers as class labels. Use kernelrs.io.save.")
    kernel, coefficients = _kernel_choice(model.kernel_), model._core_coefficients().T
    if kernel.name == "precomputed":
        vectors = serial_rows(coefficients, model.support_ + 1)
    else:
        X = sp.csr_array(model.support_vectors_)
        features, starts = X.indices.astype(np.int32) + first_index, X.indptr.astype(np.int64)
        vectors = Rows(coefficients, X.data, features, starts, X.shape[1] + first_index)
    sigmoids = dict(zip(("probA", "probB"), model._sigmoids.tolist(), strict=True))
    rho, labels = (0.0 - model._sign() * model.intercept_).tolist(), classes.astype(int).tolist()
    counts = model.n_support_.tolist() if labels else []
    converted = Model(svm_type, kernel, vectors, rho, labels, counts, sigmoids if sigmoids["probA"] else {})
    if hasattr(model, "_vote_order"):
        converted = _reordered(converted, model._vote_order.tolist())
    threads = thread_count(None)
    write_bytes(path, converted.text(threads), threads)


def _kernel_choice(kernel: Any) -> KernelChoice:
    if is_precomputed(kernel):
        return KernelChoice(kernel)
    if name := _KERNELS.get(type(kernel)):
        parameters = {key: getattr(kernel, key) for key in KERNEL_PARAMETERS[name]}
        degree = parameters.pop("degree", 3)
        if degree % 1 == 0 and not np.ndim(parameters.get("gamma", 0)):
            return KernelChoice(name, int(degree), **{key: float(value) for key, value in parameters.items()})
    raise ValueError(f"LIBSVM has no kernel like {kernel!r}. Use kernelrs.io.save.")
