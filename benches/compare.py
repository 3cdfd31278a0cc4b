"""Times kernelrs beside its peers. Each file in `cases/` adds rows to the table, as a list `CASES`."""

import argparse
import importlib
import json
import os
import re
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

from table import Case, WrongAnswer

# A peer this slow is timed once: neither a warm-up nor the best of three would change its ratio.
SLOW_SECONDS = 10


def all_cases() -> dict[str, Case]:
    files = sorted((Path(__file__).parent / "cases").glob("*.py"))
    cases = [case for file in files for case in importlib.import_module(f"cases.{file.stem}").CASES]
    return {f"{case.group}: {case.name}": case for case in cases}


def is_ours(contestant: str) -> bool:
    return contestant.startswith("kernelrs")


def measure(case: Case, folder: Path, contestant: str) -> dict:
    warnings.simplefilter("ignore", FutureWarning)
    trial = case.prepare(folder, contestant.partition("@")[0])
    times = []
    for _ in range(1 + (case.calls if case.calls > 1 else 3)):
        result = None
        start = time.perf_counter()
        result = trial.run()
        times.append(time.perf_counter() - start)
        if times[0] > SLOW_SECONDS and not is_ours(contestant):
            break
    times = times[1:] or times
    try:
        note, right = trial.check(result), True
    except WrongAnswer as error:
        note, right = f"WRONG: {error}", False
    if case.calls == 1:
        return {"seconds": min(times), "note": note, "right": right}
    slow = statistics.quantiles(times, n=100)[-1]
    return {"seconds": statistics.median(times), "note": f"p99 {slow:.3g} s {note}", "right": right}


def measure_in_child(title: str, folder: Path, contestant: str, limit: float) -> dict:
    # These two pin OpenBLAS to an older processor, which would slow the peers.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    if path := contestant.partition("@")[2]:
        environment["KERNELRS_SIMD"] = path
    command = [sys.executable, __file__, str(folder), title, "--child", contestant]
    try:
        child = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return {"seconds": None, "note": f"not done in {limit:g} s", "right": False}
    if child.returncode:
        reason = (child.stderr.strip().splitlines() or [f"exit code {child.returncode}"])[-1]
        return {"seconds": None, "note": f"failed: {reason}", "right": False}
    return json.loads(child.stdout.splitlines()[-1])


def compare(title: str, case: Case, options: argparse.Namespace) -> dict[str, float]:
    """Prints one row, and returns the ratio of each of our contestants."""
    print(title, flush=True)
    results = {}
    for contestant in filter(re.compile(options.contestants).search, case.contestants):
        result = results[contestant] = measure_in_child(title, options.folder, contestant, options.limit)
        seconds = "" if result["seconds"] is None else f"{result['seconds']:.3g} s"
        print(f"  {contestant:24}{seconds:>12}  {result['note']}", flush=True)
    times = {contestant: result["seconds"] for contestant, result in results.items() if result["right"]}
    peer = min((name for name in times if not is_ours(name)), key=times.get, default=None)
    ratios = {name: times[peer] / times[name] for name in times if peer and is_ours(name)}
    for name, ratio in ratios.items():
        print(f"  => {name} is {ratio:.1f}x {peer}", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the data folder; see datasets.py")
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this expression")
    parser.add_argument("--contestants", default="", help="run the contestants that match this expression")
    parser.add_argument("--limit", type=float, default=600, help="seconds allowed per contestant")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = all_cases()
    if options.child:
        print(json.dumps(measure(cases[options.pattern], options.folder, options.child)))
        return
    groups = {}
    for title in filter(re.compile(options.pattern).search, cases):
        for contestant, ratio in compare(title, cases[title], options).items():
            groups.setdefault((cases[title].group, contestant), []).append(ratio)
    for (group, contestant), ratios in groups.items():
        mean = statistics.geometric_mean(ratios)
        print(
            f"{group}, {contestant}: geometric mean {mean:.1f}x, least {min(ratios):.1f}x, {len(ratios)} rows"
        )


if __name__ == "__main__":
    main()
