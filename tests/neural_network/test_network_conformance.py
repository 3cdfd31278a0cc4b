"""scikit-learn's estimator checks, and its own tests of the multilayer perceptron."""

import pytest
import sklearn.neural_network
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks
from sklearn_suite import run_suite

from kernelrs import neural_network as networks

ESTIMATORS = [
    networks.MLPClassifier(20, learning_rate_init=0.02, max_iter=40),
    networks.MLPRegressor(hidden_layer_sizes=20, learning_rate_init=0.02, max_iter=40),
    networks.Perceptron(),
    networks.Perceptron(algorithm="batch", activation="step"),
    networks.RBFNetworkClassifier(),
    networks.RBFNetworkRegressor(),
    networks.Hopfield(),
    networks.SelfOrganizingMap(3),
    networks.SelfOrganizingMap(3, algorithm="batch", sigma=0),
]


def exemptions(estimator):
    if not isinstance(estimator, networks.Perceptron):
        return {}
    if estimator.algorithm == "batch":
        return {
            "check_class_weight_classifiers": "it allows 20 idle epochs, which are only 20 batch corrections"
        }
    reason = "one correction of twice the size is not two corrections, of which the second may not be needed"
    return {f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=exemptions, xfail_strict=True)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_scikit_learns_own_tests():
    run_suite(
        ["sklearn.neural_network.tests.test_mlp"],
        {"neural_network": ["MLPClassifier", "MLPRegressor"]},
        {
            "test_gradient": "calls the private _loss_grad_lbfgs; test_mlp_answers.py checks our gradients",
            "test_nonfinite_params": "expects values near 1e308 to overflow in training, and we refuse them",
        },
    )


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_parameters_and_defaults_are_scikit_learns(name):
    assert (
        getattr(sklearn.neural_network, name)().get_params().items()
        <= getattr(networks, name)().get_params().items()
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_data_frames_keep_their_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_other_names_are_scikit_learns():
    assert networks.BernoulliRBM is sklearn.neural_network.BernoulliRBM
