"""Runs scikit-learn's own test modules with our classes swapped in.

This file is also the pytest plugin that does the swapping, in the child process that `run_suite` starts.
"""

import fnmatch
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

SETTINGS = "KERNELRS_SKLEARN_SUITE"


def run_suite(test_modules, swapped, exemptions):
    """Asserts that the modules pass.

    `swapped` maps a module such as "svm" to the names that we replace in it. `exemptions` maps patterns of
    test names to reasons. An exempted test that passes fails the run, so no exemption outlives its cause.
    """
    environment = os.environ | {
        SETTINGS: json.dumps({"swapped": swapped, "exemptions": exemptions}),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")])),
    }
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "sklearn_suite",
        "-p",
        "no:cacheprovider",
    ]
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [*command, "--pyargs", *test_modules], cwd=folder, env=environment, capture_output=True, text=True
        )
    assert result.returncode == 0, result.stdout[-20_000:] + result.stderr[-2_000:]


def pytest_configure():
    for module, names in json.loads(os.environ[SETTINGS])["swapped"].items():
        theirs, ours = (importlib.import_module(f"{package}.{module}") for package in ("sklearn", "kernelrs"))
        for name in names:
            assert getattr(ours, name).__module__.startswith("kernelrs")
            setattr(theirs, name, getattr(ours, name))


def pytest_collection_modifyitems(items):
    for pattern, reason in json.loads(os.environ[SETTINGS])["exemptions"].items():
        # Brackets stand for themselves, as in the names of parametrised tests.
        matches = [item for item in items if fnmatch.fnmatchcase(item.name, pattern.replace("[", "[[]"))]
        assert matches, f"no test matches the exemption {pattern}"
        for item in matches:
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
