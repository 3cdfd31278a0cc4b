"""Back-propagation at equal epochs, and the classical networks."""

import functools
import importlib
import warnings

import numpy as np
from datasets import REGRESSION, load
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from table import Case, Trial

OURS = ("kernelrs", "kernelrs@avx2")
PACKAGES = {"kernelrs": "kernelrs", "scikit-learn": "sklearn"}


def make_mlp(contestant, name, **parameters):
    warnings.simplefilter("ignore", ConvergenceWarning)
    module = importlib.import_module(f"{PACKAGES[contestant]}.neural_network")
    kind = module.MLPRegressor if name in REGRESSION else module.MLPClassifier
    return kind(random_state=0, n_iter_no_change=np.inf, **parameters)


def train_in_torch(data, hidden_layer_sizes, batch_size, max_iter):
    import torch
    from torch import nn

    classes, labels = np.unique(data.y, return_inverse=True)
    X, y = torch.from_numpy(data.X), torch.from_numpy(labels)
    widths = [X.shape[1], *hidden_layer_sizes, len(classes)]

    def run():
        torch.manual_seed(0)
        layers = [nn.Linear(widths[i], widths[i + 1]) for i in range(len(widths) - 1)]
        for layer in layers:
            nn.init.xavier_uniform_(layer.weight)
        network = nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        for _ in range(max_iter):
            total = 0.0
            for rows in torch.randperm(len(X)).split(batch_size):
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(network(X[rows]), y[rows])
                loss.backward()
                optimizer.step()
                total += loss.item() * len(rows)
        return network, total / len(X)

    def check(result):
        predicted = classes[result[0](torch.from_numpy(data.X_test)).argmax(dim=1).numpy()]
        return f"loss {result[1]:.4f}, score {np.mean(predicted == data.y_test):.4f}"

    return Trial(run, check)


def train(name, dtype, rows, sparse, parameters, folder, contestant):
    data = load(folder, name, rows).astype(dtype)
    data = data.sparse() if sparse else data
    if contestant == "torch":
        return train_in_torch(data, **parameters)
    model = make_mlp(contestant, name, **parameters)
    return Trial(
        lambda: model.fit(data.X, data.y),
        lambda model: f"loss {model.loss_:.4f}, score {model.score(data.X_test, data.y_test):.4f}",
    )


def predict(name, dtype, hidden, rows, folder, contestant):
    data = load(folder, name, 2000).astype(dtype)
    model = make_mlp(contestant, name, hidden_layer_sizes=hidden, max_iter=2).fit(data.X, data.y)
    X, y = data.X_test[:rows], data.y_test[:rows]
    return Trial(lambda: model.predict(X), lambda predicted: f"accuracy {np.mean(predicted == y):.4f}")


def perceptron(name, sparse, settings, folder, contestant):
    warnings.simplefilter("ignore", ConvergenceWarning)
    data = load(folder, name).sparse() if sparse else load(folder, name)
    if contestant == "kernelrs":
        from kernelrs.neural_network import Perceptron
    else:
        from sklearn.linear_model import Perceptron

        settings = settings | {"n_jobs": -1}
    return Trial(
        lambda: Perceptron(**settings).fit(data.X, data.y),
        lambda model: f"{model.n_iter_} epochs, accuracy {model.score(data.X_test, data.y_test):.4f}",
    )


def self_organize(name, rows, side, folder, contestant):
    """One online pass, from the same rate and width. Our time includes labelling the samples afterwards."""
    X = load(folder, name, rows).X

    def run_ours():
        return SelfOrganizingMap((side, side), max_iter=1, random_state=0).fit(X).cluster_centers_

    def run_minisom():
        decay = {"decay_function": "linear_decay_to_zero", "sigma_decay_function": "inverse_decay_to_one"}
        som = MiniSom(side, side, X.shape[1], sigma=side / 2, learning_rate=0.5, random_seed=0, **decay)
        som.random_weights_init(X)
        som.train(X, len(X), random_order=True)
        return som.get_weights().reshape(side * side, -1)

    if contestant == "kernelrs":
        from kernelrs.neural_network import SelfOrganizingMap
    else:
        from minisom import MiniSom
    return Trial(
        run_ours if contestant == "kernelrs" else run_minisom,
        lambda units: f"quantisation error {pairwise_distances_argmin_min(X, units)[1].mean():.4f}",
    )


def rbf_network(name, n_centers, folder, contestant):
    """Given centres, so that both sides solve the same problem."""
    data = load(folder, name)
    centers, gamma = data.X[:n_centers], 1 / (data.X.shape[1] * data.X.var())
    if contestant == "kernelrs":
        from kernelrs.neural_network import RBFNetworkClassifier

        model = RBFNetworkClassifier(centers=centers, gamma=gamma, alpha=1e-3)
    else:
        hidden = FunctionTransformer(rbf_kernel, kw_args={"Y": centers, "gamma": gamma})
        model = make_pipeline(hidden, RidgeClassifier(alpha=1e-3, copy_X=False))
    return Trial(
        lambda: model.fit(data.X, data.y),
        lambda model: f"accuracy {model.score(data.X_test, data.y_test):.4f}",
    )


def rbf_network_with_kmeans(name, n_centers, folder, contestant):
    data = load(folder, name)
    gamma = 1 / (data.X.shape[1] * data.X.var())
    if contestant == "kernelrs":
        from kernelrs.neural_network import RBFNetworkClassifier

        model = RBFNetworkClassifier(n_centers, gamma=gamma, random_state=0)
    else:
        hidden = FunctionTransformer(lambda distances: np.exp(-gamma * distances**2))
        model = make_pipeline(
            KMeans(n_centers, random_state=0), hidden, RidgeClassifier(alpha=1e-3, copy_X=False)
        )
    return Trial(
        lambda: model.fit(data.X, data.y),
        lambda model: f"accuracy {model.score(data.X_test, data.y_test):.4f}",
    )


def training(group, name, hidden, batch, epochs, dtype=np.float32, peers=(), rows=None, sparse=False, **more):
    details = (
        [f"first {rows}"] * bool(rows) + ["CSR"] * sparse + [f"{key} {value}" for key, value in more.items()]
    )
    title = ", ".join([name, str(hidden), f"batch {batch}", f"{epochs} epochs", *details])
    parameters = {"hidden_layer_sizes": hidden, "batch_size": batch, "max_iter": epochs} | more
    prepare = functools.partial(train, name, dtype, rows, sparse, parameters)
    return Case(group, title, (*OURS, "scikit-learn", *peers), prepare)


def predicting(name, hidden, dtype, rows):
    group = "mlp predict, one row" if rows == 1 else "mlp predict"
    prepare = functools.partial(predict, name, dtype, hidden, rows)
    return Case(
        group,
        f"{name}, {hidden}, {dtype.__name__}",
        (*OURS, "scikit-learn"),
        prepare,
        2000 if rows == 1 else 1,
    )


NETWORKS = [
    ("letter", (100,), 200, 20),
    ("letter", (32,), 1, 1),
    ("usps", (100,), 200, 20),
    ("fashion", (100,), 200, 3),
    ("fashion", (512, 256), 200, 1),
]

CASES = [
    *(training("mlp float32", *network, peers=["torch"]) for network in NETWORKS),
    *(training("mlp float64", *network, np.float64) for network in NETWORKS),
    training("mlp other", "letter", (100,), "auto", 200, np.float64, rows=150),
    training("mlp other", "cadata", (64, 64), 32, 5, np.float64, activation="tanh"),
    training("mlp other", "magic", (100,), 200, 10, np.float64, solver="sgd", early_stopping=True),
    training("mlp other", "usps", (100,), "auto", 30, np.float64, solver="lbfgs"),
    training("mlp other", "a9a", (100,), 200, 5, sparse=True),
    training("mlp other", "news20_pcmac", (100,), 200, 5, sparse=True),
    training("mlp other", "usps", (2048, 2048), 512, 1),
    *(
        predicting(name, hidden, dtype, rows)
        for rows in (None, 1)
        for name, hidden in [("letter", (100,)), ("fashion", (100,)), ("fashion", (512, 256))]
        for dtype in (np.float32, np.float64)
    ),
    *(
        Case(
            "perceptron",
            f"{name}{', CSR' * sparse}, {title}",
            (*OURS, "scikit-learn"),
            functools.partial(perceptron, name, sparse, settings),
        )
        for name, sparse in [
            ("letter", False),
            ("usps", False),
            ("cod_rna", False),
            ("a9a", True),
            ("news20_pcmac", True),
        ]
        for title, settings in [("defaults", {}), ("10 epochs", {"max_iter": 10, "n_iter_no_change": 10})]
    ),
    *(
        Case(
            "map",
            f"{name}, {rows} rows, {side} x {side}",
            (*OURS, "minisom"),
            functools.partial(self_organize, name, rows, side),
        )
        for name, rows, side in [
            ("letter", 16000, 10),
            ("cod_rna", 16000, 30),
            ("usps", 7000, 10),
            ("fashion", 2000, 20),
        ]
    ),
    *(
        Case(
            "rbf network",
            f"{name}, {size} centres",
            (*OURS, "scikit-learn"),
            functools.partial(rbf_network, name, size),
        )
        for name, size in [("letter", 1000), ("cod_rna", 100), ("usps", 500)]
    ),
    *(
        Case(
            "rbf network",
            f"{name}, k-means",
            (*OURS, "scikit-learn"),
            functools.partial(rbf_network_with_kmeans, name, 100),
        )
        for name in ("letter", "cod_rna", "usps")
    ),
]
