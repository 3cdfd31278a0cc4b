"""Runs the manual's samples. A page's blocks share one namespace and one empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from kernelrs.io import write_libsvm

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND_LINE = ROOT / "docs" / "command_line.md"


def blocks(page, language):
    """Each block, padded with line breaks so that a traceback names the line of the page."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, match.start(1)) + match[1] for match in found]


def shell(script):
    defined = 'kernelrs() { "$0" -m kernelrs "$@"; }\n'
    done = subprocess.run(["sh", "-ec", defined + script, sys.executable], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem
)
def test_the_python_samples_run(page):
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), namespace)
    plt.close("all")


@pytest.mark.skipif(sys.platform == "win32", reason="The samples are for a POSIX shell.")
def test_the_shell_samples_run():
    X, y = load_wine(return_X_y=True)
    write_libsvm("train.txt", X[::2], y[::2])
    write_libsvm("test.txt", X[1::2], y[1::2])
    shell("".join(blocks(COMMAND_LINE, "sh")))
    assert np.mean(np.loadtxt("predictions") == y[1::2]) > 0.8


@pytest.mark.skipif(sys.platform == "win32", reason="The samples are for a POSIX shell.")
def test_the_console_samples_print_the_lines_shown():
    """The table is a stand-in, so only each line's first word is compared."""
    X, y = load_wine(return_X_y=True, as_frame=True)
    X.assign(species=np.array(["Adelie", "Chinstrap", "Gentoo"])[y]).to_csv("penguins.csv", index=False)
    X[:5].to_csv("new.csv", index=False)
    lines = [line for block in blocks(COMMAND_LINE, "console") for line in block.splitlines() if line]
    printed = shell("\n".join(line[2:] for line in lines if line.startswith("$ ")))
    shown = {line.split()[0] for line in lines if not line.startswith("$ ")}
    assert shown <= {line.split()[0] for line in printed.splitlines() if line}
    assert pd.read_csv("species.csv").iloc[:, 0].tolist() == ["Adelie"] * 5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-") for line in headings]
