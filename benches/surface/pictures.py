"""Each plot, drawn to pixels, beside the same picture from scikit-learn's model and plain Matplotlib."""

import numpy as np
from estimators import grid
from functions import all_but
from subject import OURS, Call, Subject, find

from kernelrs import plot


def drawn(library, path, draw, settings=lambda data: {}):
    def calls(data, case):
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        data = data._replace(X=data.X[:, :2].copy())
        model = find(library, path)(**settings(data)).fit(data.X, data.y)

        def run():
            figure = Figure()
            draw(model, data, figure.subplots())
            FigureCanvasAgg(figure).draw()

        yield Call("call", run, lambda _: {})

    return calls


def classes(ax, points, y):
    for label in np.unique(y):
        ax.scatter(*points[y == label].T, s=16, edgecolors="white", lw=0.3, label=label)


def regions(model, data, ax):
    from sklearn.inspection import DecisionBoundaryDisplay

    shown = {"grid_resolution": 300, "ax": ax}
    display = DecisionBoundaryDisplay.from_estimator
    display(model, data.X, response_method="predict", plot_method="pcolormesh", **shown)
    display(model, data.X, plot_method="contour", levels=[-1, 0, 1], **shown)
    classes(ax, data.X, data.y)
    ax.scatter(*model.support_vectors_.T, s=50, facecolors="none", edgecolors="black", label="support")
    ax.legend(loc="upper right")


def projection(model, data, ax):
    classes(ax, model.transform(data.X), data.y)
    ax.set(xlabel="component 1", ylabel="component 2")
    ax.legend()


def losses(model, data, ax):
    ax.plot(model.loss_curve_, label="training")
    ax.set(xlabel="epoch", ylabel="loss")
    ax.legend()


def risk(model, data, ax):
    from sklearn.metrics import roc_curve

    alarms, hits, thresholds = roc_curve(data.y, model.predict_proba(data.X)[:, 1], drop_intermediate=False)
    parts = {"class 0": alarms * (1 - data.y.mean()), "class 1": (1 - hits) * data.y.mean()}
    for label, values in (parts | {"risk": sum(parts.values())}).items():
        ax.step(thresholds[1:], values[1:], label=label)
    ax.axvline(0.5, label="Bayes threshold")
    ax.set(xlabel="threshold", ylabel="mean loss")
    ax.legend()


def ridges(model, data, ax):
    from scipy.spatial.distance import cdist

    is_adjacent = cdist(model.positions_, model.positions_) == 1
    means = (cdist(model.cluster_centers_, model.cluster_centers_) * is_adjacent).sum(1) / is_adjacent.sum(1)
    ax.figure.colorbar(ax.imshow(means.reshape(model.positions_.max(axis=0) + 1)), label="distance")
    ax.set(xlabel="column", ylabel="row")


def surface(model, data, ax):
    scores, (costs, gammas) = model.cv_results_["mean_test_score"], model.param_grid.values()
    ax.figure.colorbar(ax.pcolormesh(costs, gammas, scores.reshape(len(costs), -1).T), label="score")
    ax.plot(*model.best_params_.values(), "*", label="chosen")
    ax.set(xlabel="C", ylabel="gamma", xscale="log", yscale="log")
    ax.legend()


def path(model, data, ax):
    scores = model.cv_results_["mean_test_score"]
    ax.plot(scores, "o", label="trial")
    ax.step(range(len(scores)), np.maximum.accumulate(scores), label="best so far")
    ax.set(xlabel="trial", ylabel="score")
    ax.legend()


def picture(name, model, theirs, settings=lambda data: {}, takes_data=True, library="scikit-learn"):
    def ours(model, data, ax):
        getattr(plot, name)(model, *(data.X, data.y) * takes_data, ax=ax)

    contestants = {
        OURS: drawn(OURS, model, ours, settings),
        "Matplotlib": drawn(library, model, theirs, settings),
    }
    return Subject("plots", name, 500, contestants, without=all_but() if takes_data else ALL_BUT_USUAL)


def searched(data):
    return {"estimator": find(OURS, "svm.SVC")(), "param_grid": grid(data)}


ALL_BUT_USUAL = all_but() | {"100 rows", "tenfold"}
SUBJECTS = [
    picture("decision_regions", "svm.SVC", regions),
    picture("projection", "decomposition.PCA", projection),
    picture("bayes_risk", "neural_network.MLPClassifier", risk, lambda data: {"max_iter": 5}),
    picture("loss_curve", "neural_network.MLPClassifier", losses, takes_data=False),
    picture("u_matrix", "neural_network.SelfOrganizingMap", ridges, takes_data=False, library=OURS),
    picture("search_surface", "model_selection.GridSearchCV", surface, searched, takes_data=False),
    picture("search_path", "model_selection.GridSearchCV", path, searched, takes_data=False),
]
