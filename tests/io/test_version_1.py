"""Models that were saved in version 1 of the formats must load, and predict as they did, for ever.

Running this file as a script, with `tests` on the path, adds the files of any estimator that has none.
"""

import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from public_estimators import ESTIMATORS, fitted, outputs, samples_for

from kernelrs.io import load, read_metadata, save

FOLDER = Path(__file__).parent / "version_1"
KEPT_VALUES = 20


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_old_file_and_an_old_pickle_predict_as_they_did(name):
    path = FOLDER / f"{name}.krs"
    assert path.exists(), "Add its files: PYTHONPATH=tests python tests/io/test_version_1.py"
    for model in (load(path), pickle.loads(path.with_suffix(".pickle").read_bytes())):
        found = outputs(model, samples_for(name))
        for method, expected in read_metadata(path).items():
            assert_allclose(found[method].ravel()[:KEPT_VALUES], expected, rtol=1e-6, atol=1e-6)


if __name__ == "__main__":
    for name in ESTIMATORS:
        if not (path := FOLDER / f"{name}.krs").exists():
            model = fitted(name)
            found = outputs(model, samples_for(name))
            save(
                model,
                path,
                metadata={method: found[method].ravel()[:KEPT_VALUES].tolist() for method in found},
            )
            path.with_suffix(".pickle").write_bytes(pickle.dumps(model))
