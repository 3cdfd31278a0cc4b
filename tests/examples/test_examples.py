import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

FOLDER = Path(__file__).parents[2] / "examples"
CLAIMS = {
    "anomalies": lambda run: run.caught > 0.98 and run.false_alarms < 0.25,
    "costs": lambda run: run.cost < 0.75 * run.plain_cost,
    "demo": lambda run: run.accuracy > 0.98,
    "digits": lambda run: run.accuracy > 0.97,
    "forecasting": lambda run: run.error < 0.6 * run.naive_error,
    "streaming": lambda run: run.accuracies[0] < run.accuracies[-1] > 0.97,
    "text": lambda run: run.accuracy > 0.85,
}


@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda script: script.stem)
def test_an_example_shows_what_it_claims(script):
    assert CLAIMS[script.stem](SimpleNamespace(**runpy.run_path(str(script))))
