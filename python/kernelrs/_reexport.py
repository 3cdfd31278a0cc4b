"""Lets a module named after one of scikit-learn's offer the rest of that module's public names."""

import importlib
from collections.abc import Callable
from typing import Any


def fall_back_to(source: str, module: str) -> Callable[[str], Any]:
    """A module-level `__getattr__` that imports `source` only when one of its names is asked for."""

    def attribute(name: str) -> Any:
        if not name.startswith("_") and hasattr(imported := importlib.import_module(source), name):
            return getattr(imported, name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return attribute


def publish(namespace: dict[str, Any]) -> None:
    """Gives a package's classes and functions its public path, under which pickles refer to them."""
    package = namespace["__name__"]
    for name in namespace["__all__"]:
        if getattr(namespace.get(name), "__module__", "").startswith(f"{package}."):
            namespace[name].__module__ = package
