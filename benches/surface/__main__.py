"""Times every public estimator, function and command beside its fastest peer, and lists the worst ratios.

Results are appended to a file of JSON lines, and what is already there is not timed again.
"""

import argparse
import importlib
import json
import os
import pkgutil
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path

import blocks
import criteria
import estimators
import functions
import inputs
import kernel_matrices
import pictures
import report
from threadpoolctl import threadpool_limits

import kernelrs

PARTS = (estimators, kernel_matrices, criteria, functions, pictures, blocks)
SUBJECTS = {subject.name: subject for part in PARTS for subject in part.SUBJECTS}
# It is timed as "commands".
UNTIMED_PACKAGES = {"cli"}
# `save` and `load` are timed with each estimator. The others compute nothing.
UNTIMED_NAMES = {"save", "load", "read_metadata", "Kernel", "Comparison", "Result", "Trial"}
UNFINISHED = 3


def untimed_public_names():
    names = set()
    for package in pkgutil.iter_modules(kernelrs.__path__):
        if not package.name.startswith("_") and package.name not in UNTIMED_PACKAGES:
            module = importlib.import_module(f"kernelrs.{package.name}")
            for name in module.__all__:
                value = vars(module).get(name)
                is_error = isinstance(value, type) and issubclass(value, Exception)
                if getattr(value, "__module__", "").startswith("kernelrs") and not is_error:
                    names.add(name)
    return names - UNTIMED_NAMES - {word for name in SUBJECTS for word in name.split()}


def best_time(run):
    """The best of four runs or more, over at least 5 ms. Runs end early once they have taken 0.3 s."""
    times = []
    while sum(times) < 0.3 and (len(times) < 4 or sum(times) < 0.005):
        result = None
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return min(times), result


def measure(name, case, contestant):
    subject, record = SUBJECTS[name], {"key": [name, case, contestant], "calls": {}}
    data, start = inputs.make(inputs.CASES[case], subject.usual_rows, subject.kind), time.perf_counter()
    try:
        with threadpool_limits(inputs.CASES[case].threads):
            for call in subject.contestants[contestant](data, case):
                seconds, result = best_time(call.run)
                record["calls"][call.name] = {"seconds": seconds, **call.answer(result)}
    except Exception as error:
        record["error"] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return record | {"spent": time.perf_counter() - start}


def read(path):
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {tuple(record["key"]): record for record in records}


def chosen(options):
    return [
        (name, case, contestant)
        for name, subject in SUBJECTS.items()
        if re.search(options.subjects, name) or options.subjects == subject.family
        for case in inputs.CASES
        if re.search(options.cases, case) and case not in subject.without
        for contestant in subject.contestants
    ]


def pending(options):
    done = read(options.results)
    return [key for key in chosen(options) if key not in done and re.search(options.contestants, key[2])]


def library(key):
    return key[2].split()[0]


def work(options):
    warnings.simplefilter("ignore")
    with options.results.open("a", buffering=1) as file:
        for key in pending(options):
            if library(key) == options.child and time.time() < options.deadline:
                print(json.dumps(measure(*key)), file=file)


def time_pending(options):
    """Each library has a process of its own, so that no idle thread pool competes with another's."""
    deadline = time.time() + options.seconds
    # These two pin OpenBLAS to an older processor, which would slow the peers.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    for name in dict.fromkeys(map(library, pending(options))):
        if time.time() < deadline:
            command = [sys.executable, *sys.argv, "--child", name, "--deadline", str(deadline)]
            subprocess.run(command, env=environment | {"PYTHONWARNINGS": "ignore"}, check=True)


def forget(options):
    stale = {key for key in chosen(options) if re.search(options.forget, key[2])}
    kept = [record for key, record in read(options.results).items() if key not in stale]
    options.results.write_text("".join(f"{json.dumps(record)}\n" for record in kept))


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file of results, which is made if it is missing")
    parser.add_argument("subjects", nargs="?", default="", help="an expression for names, or a family")
    parser.add_argument("--cases", default="", help=f"an expression for some of: {', '.join(inputs.CASES)}")
    parser.add_argument("--contestants", default="", help="time only those that match this expression")
    parser.add_argument("--forget", help="first drop the chosen results of the contestants that match this")
    parser.add_argument(
        "--seconds",
        type=float,
        default=1e9,
        help=f"start nothing after this; exit {UNFINISHED} if work is left",
    )
    parser.add_argument("--below", type=float, default=1, help="list the ratios under this")
    parser.add_argument("--markdown", action="store_true", help="print the summary for docs/benchmarks.md")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--deadline", type=float, help=argparse.SUPPRESS)
    return parser.parse_args()


def main():
    options = parse()
    if options.child:
        return work(options)
    if missing := untimed_public_names():
        sys.exit(f"These public names have no benchmark: {', '.join(sorted(missing))}")
    if options.forget:
        forget(options)
    time_pending(options)
    if left := len(pending(options)):
        print(f"{left} measurements are left", file=sys.stderr)
        sys.exit(UNFINISHED)
    records = read(options.results)
    rows, gaps = report.compare({key: records[key] for key in chosen(options) if key in records}, SUBJECTS)
    if options.markdown:
        report.print_markdown(rows, dict.fromkeys(subject.family for subject in SUBJECTS.values()))
    else:
        report.print_rows(rows, gaps, options.below)


if __name__ == "__main__":
    main()
