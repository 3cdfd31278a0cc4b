import numpy as np
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from svm_reference import blobs

from kernelrs import model_selection as ms
from kernelrs.decomposition import PCA
from kernelrs.discriminant_analysis import KernelFisherDiscriminant
from kernelrs.kernels import Conformal, Interpolated, Linear
from kernelrs.svm import LSSVC, SVC


@pytest.mark.parametrize("kernel", [Conformal(), Linear() + Interpolated()], ids=repr)
@pytest.mark.parametrize(
    "use",
    [
        lambda kernel, *data: SVC(kernel=kernel, probability=True).fit(*data),
        lambda kernel, *data: LSSVC(kernel=kernel, C=[1, 10]).fit(*data),
        lambda kernel, *data: LSSVC(kernel=kernel).fit(*data).leave_one_out_decision_,
        lambda kernel, *data: KernelFisherDiscriminant(kernel=kernel, alpha=[1, 10]).fit(*data),
    ],
)
def test_no_held_out_score_uses_a_kernel_that_saw_its_label(use, kernel):
    with pytest.raises(ValueError, match="learns from labels"):
        use(kernel, *blobs(40))


@pytest.mark.parametrize("criterion", [ms.leave_one_out, ms.span_estimate, ms.xi_alpha, ms.radius_margin])
def test_no_held_out_score_uses_a_step_that_saw_its_label(criterion):
    X, y = blobs(40, 4)
    svm = SVC(C=np.inf)
    with pytest.raises(ms.NotApplicableError, match="learns from y"):
        criterion(make_pipeline(SelectKBest(k=2), svm), X, y)
    with pytest.raises(ValueError, match="n_components"):
        criterion(make_pipeline(PCA(9), svm), X, y)
    assert criterion(make_pipeline(PCA(3), svm), X, y) == pytest.approx(
        criterion(svm, PCA(3).fit_transform(X), y)
    )
