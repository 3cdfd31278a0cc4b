import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelrs import plot
from kernelrs.bayes import GaussianBayes, MinimumRiskClassifier
from kernelrs.decomposition import KernelPCA
from kernelrs.discriminant_analysis import FisherDiscriminant
from kernelrs.model_selection import AutoSVC, GridSearchCV, KernelSearch
from kernelrs.neural_network import MLPClassifier, SelfOrganizingMap
from kernelrs.svm import SVC, OneClassSVM

X, Y = make_moons(80, noise=0.25, random_state=0)
IRIS, SPECIES = load_iris(return_X_y=True)


@pytest.fixture
def ax():
    """Axes that must render once the test has drawn on them."""
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), dpi=30)


def labelled(ax, label):
    return next((artist for artist in ax.get_children() if artist.get_label() == label), None)


def test_margins_and_support_vectors_are_where_the_model_has_them(ax):
    model = make_pipeline(StandardScaler(), SVC(C=10)).fit(X, Y)
    assert plot.decision_regions(model, X, Y, resolution=100, ax=ax) is ax
    contours = [artist for artist in ax.collections if isinstance(artist, ContourSet)]
    for contour, level in zip(contours, (-1, 0, 1), strict=True):
        assert_allclose(model.decision_function(contour.get_paths()[0].vertices), level, atol=0.01)
    assert_array_equal(labelled(ax, "support vectors").get_offsets(), X[model[-1].support_])


def test_other_samples_are_not_ringed(ax):
    plot.decision_regions(OneClassSVM().fit(X), X[::-1], resolution=20, ax=ax)
    assert labelled(ax, "support vectors") is None and labelled(ax, "-1") is not None


def test_a_slice_is_labelled_and_names_stay_text(ax):
    table, names = pd.DataFrame(IRIS, columns=list("abcd")), np.array([r"$\x$", "_b", "c"])[SPECIES]
    plot.decision_regions(SVC().fit(table, names), table, names, features=("c", 3), resolution=20, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("c", "d", "Slice at a = 5.8, b = 3")
    assert len(ax.get_legend().get_texts()) == 4
    with pytest.raises(ValueError, match="two different columns"):
        plot.decision_regions(SVC(), table, features=("c", "z"))


@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [0.1, 1, 10], "tol": [1e-2, 1e-3]}),
        AutoSVC(),
        KernelSearch(SVC(), {"C": (0.1, 100.0), "gamma": (0.1, 100.0)}),
    ],
    ids=["grid", "auto", "path"],
)
def test_a_surface_stars_the_chosen_parameters(ax, search):
    plot.search_surface(search.fit(X, Y), ax=ax)
    assert labelled(ax, "chosen").get_xydata().tolist() == [
        [search.best_params_[key] for key in ("C", "gamma")]
    ]
    assert ax.get_xscale() == "log"
    mesh, dots = ax.collections
    edges = mesh.get_coordinates()
    columns, rows = map(np.searchsorted, (edges[0, :, 0], edges[:, 0, 1]), dots.get_offsets().T, strict=True)
    assert_array_equal(mesh.get_array()[rows - 1, columns - 1], dots.get_array())


def test_a_single_parameter_and_the_path(ax):
    search = GridSearchCV(SVC(), {"kernel": ["linear", "rbf", "sigmoid"]}).fit(X, Y)
    plot.search_surface(search, ax=ax)
    assert_array_equal(ax.lines[0].get_ydata(), search.cv_results_["mean_test_score"])
    plot.search_path(search, ax=ax)
    assert labelled(ax, "best so far").get_ydata()[-1] == search.best_score_


def test_loss_curves(ax):
    model = MLPClassifier((4,), early_stopping=True, random_state=0).fit(X, Y)
    plot.loss_curve(model, ax=ax)
    assert [list(line.get_ydata()) for line in ax.lines] == [model.loss_curve_, model.validation_loss_curve_]
    with pytest.raises(ValueError, match="no loss_curve_"):
        plot.loss_curve(SVC())


def test_projections(ax):
    model = KernelPCA(3, kernel="rbf").fit(IRIS)
    plot.projection(model, IRIS, SPECIES, components=(2, 0), ax=ax)
    assert_allclose(labelled(ax, "1").get_offsets(), model.transform(IRIS)[SPECIES == 1][:, [2, 0]])
    plot.projection(FisherDiscriminant().fit(X, Y), X, Y, ax=ax)
    assert sum(bar.get_height() for bar in ax.patches) == len(X)


def test_the_u_matrix_matches_a_loop_over_neighbours(ax):
    som = SelfOrganizingMap((3, 4), random_state=0).fit(IRIS)
    plot.u_matrix(som, IRIS, SPECIES, ax=ax)
    for unit, place in zip(som.cluster_centers_, som.positions_, strict=True):
        adjacent = som.cluster_centers_[abs(som.positions_ - place).sum(axis=1) == 1]
        assert_allclose(ax.images[0].get_array()[*place], np.linalg.norm(adjacent - unit, axis=1).mean())


def test_the_risk_at_the_bayes_threshold_is_the_rules_mean_loss(ax):
    model = MinimumRiskClassifier(GaussianBayes(), [[0, 4], [1, 0]]).fit(X, Y)
    plot.bayes_risk(model, X, Y, ax=ax)
    thresholds, risks = labelled(ax, "risk").get_data()
    assert labelled(ax, "Bayes threshold 0.2") is not None
    assert_allclose(risks[np.searchsorted(thresholds, 0.2) - 1], model.mean_loss(X, Y))
