import numpy as np
import pytest
from svm_reference import blobs, gaps_and_objectives

from kernelrs.model_selection import GridSearchCV
from kernelrs.svm import SVC


@pytest.mark.parametrize(("n_features", "cache_size"), [(3, 200), (80, 200), (80, 0.3)])
def test_fits_that_share_rows_and_only_prove_their_gap_still_meet_tol(n_features, cache_size):
    X, y = blobs(500, n_features)

    def true_gap(model, X, y):
        return gaps_and_objectives(model, model.kernel_, X, y)[0].max()

    grid, everything = {"C": [0.1, 1, 10, 1000], "gamma": [0.01, 0.1]}, [(np.arange(500), np.arange(500))]
    search = GridSearchCV(SVC(cache_size=cache_size), grid, scoring=true_gap, cv=everything, refit=False)
    assert search.fit(X, y).shared_
    assert (search.cv_results_["mean_test_score"] <= 1e-3).all()
