"""Draws the README's chart, docs/speed.svg, from the first table of some sections of docs/benchmarks.md."""

import re
import statistics
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
# A section's heading, and its name in the chart.
SECTIONS = {
    "SVM training": "SVM training",
    "SVM prediction": "SVM prediction",
    "Kernel matrices": "RBF kernel matrices",
    "Neighbours": "Exact neighbours",
    "Networks": "Back-propagation",
    "Dense methods": "Kernel PCA",
}
# The background is clear, so each colour has to read on white and on near-black.
GREY, BLUE, ORANGE = "#7d8590", "#3b8eea", "#d9730d"
TICKS = (1, 2, 5, 10, 20, 50, 100, 200, 500)


def ratios(heading: str) -> list[float]:
    """The first column named "ratio", without means and rows on AVX2. A range counts as its lower end."""
    section = (DOCS / "benchmarks.md").read_text(encoding="utf-8").split(f"\n## {heading}\n")[1]
    table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0]
    header, _, *rows = (re.split(r"\s*\|\s*", line.lower()) for line in table.splitlines())
    cells = [row[header.index("ratio")] for row in rows if not re.search("geometric mean|avx2", row[1])]
    return [float(number[0]) for cell in cells if (number := re.search(r"[\d.]+", cell))]


def label(values: list[float]) -> str:
    mean = statistics.geometric_mean(values)
    return f"{mean:.{int(mean < 10)}f}x"


def draw() -> Figure:
    figure = Figure(figsize=(7.6, 3.3), layout="constrained")
    axes, rows = figure.subplots(), [ratios(heading) for heading in SECTIONS]
    for place, values in enumerate(rows):
        mean = statistics.geometric_mean(values)
        cases = axes.scatter(values, np.full(len(values), place), 42, BLUE, alpha=0.65, linewidths=0)
        means = axes.scatter(mean, place, 190, ORANGE, marker="|", linewidths=2.5)
        axes.text(mean, place - 0.31, label(values), color=ORANGE, ha="center", weight="bold", size=11)
    end = 1.25 * max(map(max, rows))
    ticks = [tick for tick in TICKS if tick < end]
    axes.set(xscale="log", xlim=(0.95, end), ylim=(len(rows) - 0.6, -0.75))
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(rows)), SECTIONS.values(), size=11)
    axes.set_xlabel("Times as fast as the fastest peer", color=GREY, size=11)
    axes.tick_params(which="both", length=0, colors=GREY)
    axes.grid(axis="x", color=GREY, alpha=0.2)
    axes.axvline(1, color=GREY, linewidth=1.2)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    names, style = ["one case", "geometric mean"], {"frameon": False, "labelcolor": GREY, "markerscale": 0.8}
    figure.legend([cases, means], names, loc="outside upper right", ncols=2, **style)
    return figure


if __name__ == "__main__":
    # Text stays text, and the same tables give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kernelrs"}):
        draw().savefig(DOCS / "speed.svg", transparent=True, metadata={"Date": None, "Creator": None})
