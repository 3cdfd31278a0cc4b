import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn_suite import run_suite

from kernelrs.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

EXEMPTIONS = {
    "test_tweak_params": "private attribute: it overwrites _dual_coef_",
    "test_probability_raises_futurewarning*": "a deprecation: probability=True stays supported",
    "test_svc_nusvc_probA_probB_deprecated*": "a deprecation: probA_ and probB_ stay supported",
    "test_svr_errors": "a fault of theirs: fit accepts a 1 x 1 kernel matrix for two samples",
}


def test_scikit_learns_own_svm_tests():
    modules = ["sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"]
    run_suite(modules, {"svm": ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]}, EXEMPTIONS)


def exempt_checks(estimator):
    reason = "not unique: weights of 1e7 to 1 push nu to its limit, where the offset is free to one side"
    return {"check_class_weight_classifiers": reason} if isinstance(estimator, NuSVC) else {}


# Some checks have random labels on repeated rows, where NuSVC has no margin and says so.
@pytest.mark.filterwarnings("ignore:.*a small nu")
@parametrize_with_checks(
    [SVC(), NuSVC(nu=0.3), SVR(), NuSVR(), OneClassSVM()], expected_failed_checks=exempt_checks
)
def test_estimator_checks(estimator, check):
    check(estimator)
