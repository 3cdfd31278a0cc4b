"""Finds the estimator that does a composite model's predicting."""

from typing import Any


def final_estimator(model: Any) -> Any:
    """Looks inside pipelines and searches."""
    inner = model.steps[-1][1] if hasattr(model, "steps") else getattr(model, "best_estimator_", None)
    return model if inner is None else final_estimator(inner)
