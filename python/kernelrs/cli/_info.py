"""`kernelrs info`: what a model file holds."""

from argparse import Namespace
from collections.abc import Iterable

from kernelrs._inside import final_estimator
from kernelrs._libsvm.model import Model
from kernelrs._threads import thread_count
from kernelrs.cli._predict import libsvm_model
from kernelrs.cli._terminal import say


def run(options: Namespace) -> None:
    model = libsvm_model(options.model, thread_count(options.threads))
    for name, value in (_krs_facts(options.model) if model is None else _libsvm_facts(model)).items():
        if value is not None and value != "":
            say(f"{name}: {value}")


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def _libsvm_facts(model: Model) -> dict[str, object]:
    parameters = (f"{name} = {value:g}" for name, value in model.kernel.parameters.items())
    return {
        "Format": "LIBSVM",
        "Model": model.svm_type,
        "Kernel": _listed([model.kernel.name, *parameters]),
        "Classes": _listed(model.labels),
        "Support vectors": len(model.vectors.leading),
        "Probabilities": "yes" if model.calibration else "no",
    }


def _krs_facts(path: str) -> dict[str, object]:
    from kernelrs.cli._dataset import schema_in
    from kernelrs.io import load, read_metadata

    model, notes = load(path), read_metadata(path)
    last = final_estimator(model)
    steps = [type(step).__name__ for _, step in getattr(model, "steps", [("", model)])]
    return {
        "Format": "kernelrs",
        "Model": " > ".join(steps),
        "Estimator": " ".join(repr(last).split()),
        "Target": notes.pop("table")["target"] if schema_in(notes) else None,
        "Features": _listed(getattr(model, "feature_names_in_", ()))
        or getattr(model, "n_features_in_", None),
        "Classes": _listed(getattr(last, "classes_", ())),
        "Support vectors": len(last.support_) if hasattr(last, "support_") else None,
        "Probabilities": "yes" if hasattr(model, "predict_proba") else "no",
    } | {name.replace("_", " ").capitalize(): value for name, value in notes.items()}
