"""Pictures of fitted models. They need the `plot` extra. Each takes `ax=`, and returns the axes."""

from kernelrs._reexport import publish
from kernelrs.plot._curves import bayes_risk, loss_curve
from kernelrs.plot._maps import projection, u_matrix
from kernelrs.plot._regions import decision_regions
from kernelrs.plot._search import search_path, search_surface

__all__ = [
    "bayes_risk",
    "decision_regions",
    "loss_curve",
    "projection",
    "search_path",
    "search_surface",
    "u_matrix",
]

publish(globals())
