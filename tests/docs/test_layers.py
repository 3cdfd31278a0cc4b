"""Imports between the package's parts run one way."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import kernelrs

PACKAGE = Path(kernelrs.__file__).parent
# A conformal kernel is defined by a first SVM and its vectors' neighbours, so fitting one imports both.
CALLED_BACK = {("kernels/_learned.py", "svm"), ("kernels/_learned.py", "neighbors")}


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (path[1] for path in paths if path[0] == "kernelrs" and len(path) > 1)


def dependencies():
    graph = defaultdict(set)
    for file in PACKAGE.rglob("*.py"):
        path = file.relative_to(PACKAGE)
        part = path.parts[0].removesuffix(".py")
        used = {other for other in imported_parts(file) if (path.as_posix(), other) not in CALLED_BACK}
        graph[part] |= used - {part}
    return graph


def test_no_part_depends_on_itself_through_others():
    order = list(graphlib.TopologicalSorter(dependencies()).static_order())
    assert order.index("_core") < order.index("kernels") < order.index("svm") < order.index("cli")
