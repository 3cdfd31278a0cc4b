import sklearn.decomposition
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn_suite import run_suite

from kernelrs import decomposition
from kernelrs.decomposition import PCA, KernelPCA


@parametrize_with_checks([PCA(), KernelPCA(), KernelPCA(2, kernel="rbf")])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_scikit_learns_own_tests():
    run_suite(
        ["sklearn.decomposition.tests.test_kernel_pca"],
        {"decomposition": ["KernelPCA", "PCA"]},
        {
            "test_precomputed_kernel_not_psd[randomized]": "A fault of theirs: it expects an error because "
            "their solver picks eigenvalues by magnitude. Ours finds the two largest, which are positive."
        },
    )


def test_other_names_are_scikit_learns():
    assert decomposition.NMF is sklearn.decomposition.NMF
