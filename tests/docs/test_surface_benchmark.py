import re
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[2] / "benches" / "surface"


def test_the_benchmark_covers_every_public_name_and_runs(tmp_path):
    """It refuses to start while a public name has no row."""
    options = ["^SVC$", "--cases", "100 rows", "--contestants", "kernelrs|scikit-learn", "--below", "0"]
    command = [sys.executable, BENCHMARK, tmp_path / "times.jsonl", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"8 ratios, \d under 1\n", done.stdout)
