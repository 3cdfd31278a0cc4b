"""scikit-learn's own checks and tests, run on our classes."""

from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn_suite import run_suite

from kernelrs import neighbors

ESTIMATORS = [getattr(neighbors, name)() for name in neighbors.__all__ if name[0].isupper()]
ESTIMATORS.append(neighbors.RadiusNeighborsClassifier(outlier_label="most_frequent"))
WEIGHT_CHECKS = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]

TAKEN_FOR_A_RADIUS = "looks for a private base class, and so passes its radius as k, above the number of rows"
EXEMPTIONS = {
    "test_auto_algorithm[*": "reads the private _fit_method, and we choose when the queries are known",
    "test_k_and_radius_neighbors_duplicates[*": "expects one of two tied rows, and we take the lower",
    "test_neigh_predictions_algorithm_agnosticity[*-KNeighbors*-50-500-*-100-100-10]": TAKEN_FOR_A_RADIUS,
    "test_neigh_predictions_algorithm_agnosticity[*-KNeighbors*-100-1000-*-100-100-10]": TAKEN_FOR_A_RADIUS,
}


def expected_failures(estimator):
    if isinstance(estimator, neighbors.KNeighborsClassifier | neighbors.KNeighborsRegressor):
        return dict.fromkeys(WEIGHT_CHECKS, "a weight multiplies a vote, where a copy takes another place")
    if getattr(estimator, "outlier_label", "absent") is None:
        checks = [*WEIGHT_CHECKS, "check_class_weight_classifiers"]
        return dict.fromkeys(checks, "some queries have no neighbour, which needs an outlier_label")
    return {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures, xfail_strict=True)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_scikit_learns_own_tests():
    swapped = [name for name in neighbors.__all__ if name != "PrototypeClassifier"]
    run_suite(
        [f"sklearn.neighbors.tests.test_{name}" for name in ("neighbors", "graph")],
        {"neighbors": swapped},
        EXEMPTIONS,
    )
