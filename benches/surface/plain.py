"""Short versions of the estimators that have no peer, from NumPy, SciPy and scikit-learn's parts."""

import numpy as np
from inputs import dense
from scipy import linalg, special
from scipy.sparse.csgraph import connected_components
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import KMeans
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import pairwise_distances_argmin
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import cross_val_predict
from sklearn.svm import SVC, OneClassSVM


class Plain(BaseEstimator):
    """`setting` is the one thing that each needs: a gamma, or an estimator to wrap."""

    def __init__(self, setting=None):
        self.setting = setting

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.takes_sparse
        return tags

    takes_sparse = True


class LeastSquares(Plain):
    def fit(self, X, y):
        targets = np.where(y[:, None] == np.unique(y), 1.0, -1.0)
        self.ridge_ = KernelRidge(kernel="rbf", gamma=self.setting).fit(X, targets)
        return self

    def predict(self, X):
        return self.ridge_.predict(X).argmax(axis=1)


class Fuzzy(Plain):
    def fit(self, X, y):
        weights = np.empty(len(y))
        for label in np.unique(y):
            rows = X[y == label]
            bands = (rows[start : start + 1000] for start in range(0, rows.shape[0], 1000))
            means = np.concatenate([rbf_kernel(band, rows, self.setting).mean(axis=1) for band in bands])
            distances = np.sqrt(np.maximum(1 - 2 * means + means.mean(), 1e-30))
            nearness = 1 - distances / (1.01 * distances.max())
            weights[y == label] = nearness / nearness.max()
        self.svc_ = SVC(gamma=self.setting).fit(X, y, weights)
        return self

    def predict(self, X):
        return self.svc_.predict(X)


class KernelFisher(Plain):
    def fit(self, X, y):
        K = rbf_kernel(X, gamma=self.setting).astype(float, copy=False)
        means = np.array([K[y == label].mean(axis=0) for label in np.unique(y)])
        K -= means[y]
        within = K.T @ K + 1e-3 * np.eye(len(y))
        axes = linalg.cho_solve(linalg.cho_factor(within, overwrite_a=True), (means[1:] - means[0]).T)
        self.axes_ = axes @ linalg.inv(linalg.cholesky(axes.T @ (means[1:] - means[0]).T))
        self.X_, self.means_ = X, means @ self.axes_
        return self

    def transform(self, X):
        return rbf_kernel(X, self.X_, self.setting) @ self.axes_

    def predict(self, X):
        return np.square(self.transform(X)[:, None] - self.means_).sum(axis=2).argmin(axis=1)


class Bayes(Plain):
    takes_sparse = False

    def fit(self, X, y):
        self.densities_ = [clone(self.setting).fit(X[y == label]) for label in np.unique(y)]
        self.log_priors_ = np.log(np.bincount(y) / len(y))
        return self

    def _joint(self, X):
        return np.column_stack([density.score_samples(X) for density in self.densities_]) + self.log_priors_

    def predict(self, X):
        return self._joint(X).argmax(axis=1)

    def predict_proba(self, X):
        return special.softmax(self._joint(X), axis=1)


class MinimumRisk(Plain):
    takes_sparse = False

    def fit(self, X, y):
        self.model_, self.loss_ = clone(self.setting).fit(X, y), 1 - np.eye(y.max() + 1)
        return self

    def predict(self, X):
        return (self.model_.predict_proba(X) @ self.loss_.T).argmin(axis=1)


class NeymanPearson(Plain):
    takes_sparse = False

    def fit(self, X, y):
        scores = cross_val_predict(self.setting, X, y, method="predict_proba")[y == 0, 1]
        self.model_, self.threshold_ = clone(self.setting).fit(X, y), np.quantile(scores, 0.95)
        return self

    def predict(self, X):
        return (self.model_.predict_proba(X)[:, 1] > self.threshold_).astype(int)


class RBFNetwork(Plain):
    def fit(self, X, y):
        self.centers_ = KMeans(50, n_init=1, random_state=0).fit(X).cluster_centers_
        ridge = Ridge if y.dtype.kind == "f" else RidgeClassifier
        self.ridge_ = ridge(alpha=1e-3, copy_X=False).fit(self._hidden(X), y)
        return self

    def _hidden(self, X):
        return rbf_kernel(X if hasattr(X, "tocsr") else np.asarray(X), self.centers_, self.setting)

    def predict(self, X):
        return self.ridge_.predict(self._hidden(X))


class Hopfield(Plain):
    def fit(self, X, y):
        states = (dense(X) > 0) * 2.0 - 1
        self.couplings_ = states.T @ states
        np.fill_diagonal(self.couplings_, 0)
        return self

    def transform(self, X):
        states = np.asfortranarray((dense(X) > 0) * 2.0 - 1)
        order, moving = np.random.RandomState(0).permutation(states.shape[1]), np.arange(len(states))
        while len(moving):
            part = np.asfortranarray(states[moving])
            for unit in order:
                part[part @ self.couplings_[unit] * part[:, unit] < 0, unit] *= -1
            has_moved = (part != states[moving]).any(axis=1)
            states[moving], moving = part, moving[has_moved]
        return np.maximum(states, 0)


class Map(Plain):
    def fit(self, X, y):
        from minisom import MiniSom

        X = dense(X)
        som = MiniSom(10, 10, X.shape[1], sigma=5, random_seed=0, sigma_decay_function="inverse_decay_to_one")
        som.random_weights_init(X)
        som.train(X, len(X), random_order=True)
        self.units_ = som.get_weights().reshape(100, -1)
        return self

    def transform(self, X):
        return euclidean_distances(X, self.units_)


class Clustering(Plain):
    def fit(self, X, y):
        X, gamma = dense(X).astype(float), 8 * self.setting
        ball = OneClassSVM(nu=0.05, gamma=gamma, tol=1e-5).fit(X)

        def is_inside(points):
            values = rbf_kernel(points, ball.support_vectors_, gamma) @ ball.dual_coef_[0]
            return values >= ball.offset_[0] * (1 - 1e-3)

        points = np.unique(X[is_inside(X)], axis=0)
        first, second = np.triu_indices(len(points), 1)
        for place in sorted(np.linspace(0, 1, 22)[1:-1], key=lambda place: abs(place - 0.5)):
            if len(first):
                bands = np.array_split(np.arange(len(first)), 1 + len(first) // 2000)
                between = ((1 - place) * points[first[band]] + place * points[second[band]] for band in bands)
                passes = np.concatenate([is_inside(band) for band in between])
                first, second = first[passes], second[passes]
        graph = np.zeros((len(points), len(points)), bool)
        graph[first, second] = True
        self.n_clusters_, components = connected_components(graph, directed=False)
        self.labels_ = components[pairwise_distances_argmin(X, points)]
        return self


class Tree(Plain):
    """pykdtree's tree, which cannot be pickled."""

    def fit(self, X, y):
        from pykdtree.kdtree import KDTree

        self.tree_, self.n_samples_fit_ = KDTree(X), len(X)
        return self

    def kneighbors(self, X):
        return self.tree_.query(X, 5)
