import pytest
from svm_reference import blobs

from kernelrs.discriminant_analysis import KernelFisherDiscriminant
from kernelrs.kernels import Conformal, Interpolated, Linear
from kernelrs.svm import LSSVC, SVC


@pytest.mark.parametrize("kernel", [Conformal(), Linear() + Interpolated()], ids=repr)
@pytest.mark.parametrize(
    "use",
    [
        lambda kernel, *data: SVC(kernel=kernel, probability=True).fit(*data),
        lambda kernel, *data: LSSVC(kernel=kernel, C=[1, 10]).fit(*data),
        lambda kernel, *data: LSSVC(kernel=kernel).fit(*data).loo_decision_,
        lambda kernel, *data: KernelFisherDiscriminant(kernel=kernel, alpha=[1, 10]).fit(*data),
    ],
)
def test_no_held_out_score_uses_a_kernel_that_saw_its_label(use, kernel):
    with pytest.raises(ValueError, match="learns from labels"):
        use(kernel, *blobs(40))
