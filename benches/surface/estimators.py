"""Every public estimator, beside its peers."""

import numpy as np
import plain
from inputs import ABOUT_CLASSES, CASES
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from subject import OURS, Subject, estimator, find, new

SKLEARN, BOTH = ("scikit-learn",), ("scikit-learn", "intelex")
VOTES, DECIDES = "predict predict_proba", "predict decision_function"
NUMBERS = {"kind": "numbers", "without": ABOUT_CLASSES}
NO_LABELS = {"without": ABOUT_CLASSES}
TWO_CLASSES = {"without": frozenset({"many classes"})}
# The solvers stop at different points within their tolerance.
SOLVED = {"tolerance": 0.03}
OTHER_MODEL = {"tolerance": None}


def only(contestant, cases):
    return lambda data, case: contestant(data, case) if case in cases else iter(())


def subject(family, name, rows, methods, builders, **options):
    contestants = {who: estimator(build, methods, who == OURS) for who, build in builders.items()}
    if family in ("SVMs", "SVM family", "searches") and "intelex" in contestants:
        # On the largest two-class problems scikit-learn takes several times as long as intelex.
        contestants["scikit-learn"] = only(contestants["scikit-learn"], CASES.keys() - {"tenfold"})
    if "pykdtree" in contestants:
        contestants["pykdtree"] = only(contestants["pykdtree"], {"narrow"})
    return Subject(family, name, rows, contestants, **options)


def each(path, peers, *settings, **fixed):
    """The same class from us and from each peer."""
    return {library: new(library, path, *settings, **fixed) for library in (OURS, *peers)}


def ours(path, *settings, **fixed):
    return {OURS: new(OURS, path, *settings, **fixed)}


def numpy(kind, setting=None):
    return {"NumPy": lambda data: kind(data.gamma if setting is None else setting)}


def gamma(data):
    return {"gamma": data.gamma}


def feasible_nu(data):
    counts = np.bincount(data.y)
    return {"nu": min(0.5, 1.5 * counts.min() / (counts.min() + counts.max()))}


def nystroem(last):
    return {"scikit-learn": lambda d: make_pipeline(Nystroem(**gamma(d), **BASIS), last)}


def svms():
    for name, methods, peers, settings, fixed, options in [
        ("SVC", DECIDES, BOTH, (), {}, SOLVED),
        ("SVC linear", DECIDES, BOTH, (), {"kernel": "linear", "C": 0.1}, SOLVED),
        ("SVC probability", VOTES, BOTH, (), {"probability": True, "random_state": 0}, OTHER_MODEL),
        ("NuSVC", DECIDES, BOTH, (feasible_nu,), {}, SOLVED),
        ("SVR", "predict", BOTH, (), {}, NUMBERS),
        ("NuSVR", "predict", BOTH, (), {}, NUMBERS),
        ("OneClassSVM", "decision_function", SKLEARN, (), {"nu": 0.1}, SOLVED | NO_LABELS),
    ]:
        builders = each(f"svm.{name.split()[0]}", peers, *settings, **fixed)
        yield subject("SVMs", name, 2000, methods, builders, **options)


BASIS = {"n_components": 100, "random_state": 0}


def svm_family():
    def row(name, rows, peers, fixed=None, methods="predict", **options):
        builders = peers | ours(f"svm.{name.split()[0]}", **fixed or {})
        return subject("SVM family", name, rows, methods, builders, **options)

    basis = {"n_basis": 100, "random_state": 0}
    for name in ("CentralSVC", "IncrementalSVC", "OnlineSVC"):
        yield row(name, 1000, each("svm.SVC", BOTH))
    yield row("FuzzySVC", 1000, numpy(plain.Fuzzy))
    ball = each("svm.OneClassSVM", SKLEARN, nu=0.1)
    yield row("SVDD", 1000, ball, methods="decision_function", **OTHER_MODEL, **NO_LABELS)
    yield row("ReducedSVC", 4000, nystroem(LinearSVC()), basis | {"C": 100})
    yield row("LSSVC", 500, numpy(plain.LeastSquares))
    ridge = {"scikit-learn": new("scikit-learn", "kernel_ridge.KernelRidge", gamma, kernel="rbf")}
    yield row("LSSVR", 500, ridge, **NUMBERS)
    yield row("LSSVR on a basis", 4000, nystroem(Ridge(copy_X=False)), basis, **NUMBERS)
    builders = ours("cluster.SupportVectorClustering") | numpy(plain.Clustering)
    options = {"tolerance": 0.1, "without": ABOUT_CLASSES}
    yield subject("SVM family", "SupportVectorClustering", 100, "n_clusters_", builders, **options)


def neighbors():
    def radius(data):
        return {"radius": data.radius}

    def row(name, methods, peers, *settings, fixed=None, more=None, **options):
        builders = each(f"neighbors.{name}", peers, *settings, **fixed or {}) | (more or {})
        return subject("neighbours", name, 4000, methods, builders, **options)

    yield row("NearestNeighbors", "kneighbors", BOTH, more={"pykdtree": lambda _: plain.Tree()}, **NO_LABELS)
    yield row("KNeighborsClassifier", VOTES, BOTH)
    yield row("KNeighborsRegressor", "predict", BOTH, **NUMBERS)
    yield row("KNeighborsTransformer", "transform", SKLEARN, **NO_LABELS)
    yield row("RadiusNeighborsClassifier", VOTES, SKLEARN, radius, fixed={"outlier_label": "most_frequent"})
    yield row("RadiusNeighborsRegressor", "predict", SKLEARN, radius, **NUMBERS)
    yield row("RadiusNeighborsTransformer", "transform", SKLEARN, radius, **NO_LABELS)
    centroids = {"scikit-learn": new("scikit-learn", "neighbors.NearestCentroid")}
    yield row("PrototypeClassifier", "predict", (), more=centroids)


def networks():
    def row(name, rows, methods, peers, fixed, **options):
        builders = peers | ours(f"neural_network.{name}", random_state=0, **fixed)
        return subject("networks", name, rows, methods, builders, **options)

    for name, methods, options in [("MLPClassifier", VOTES, SOLVED), ("MLPRegressor", "predict", NUMBERS)]:
        peers = each(f"neural_network.{name}", SKLEARN, max_iter=5, random_state=0)
        yield row(name, 4000, methods, peers, {"max_iter": 5}, **options)
    epochs = {"max_iter": 10, "n_iter_no_change": 10}
    peers = {"scikit-learn": new("scikit-learn", "linear_model.Perceptron", **epochs)}
    yield row("Perceptron", 10_000, DECIDES, peers, epochs, **OTHER_MODEL)
    yield row("RBFNetworkClassifier", 4000, "predict", numpy(plain.RBFNetwork), {"n_centers": 50})
    yield row("RBFNetworkRegressor", 4000, "predict", numpy(plain.RBFNetwork), {"n_centers": 50}, **NUMBERS)
    yield row("Hopfield", 1000, "transform", numpy(plain.Hopfield), {}, kind="bits", **NO_LABELS)
    minisom = {"NumPy": lambda _: plain.Map()}
    yield row("SelfOrganizingMap", 2000, "transform", minisom, {"max_iter": 1}, tolerance=0.3, **NO_LABELS)


def dense_methods():
    def row(name, rows, methods, builders, **options):
        return subject("Bayes, Fisher, PCA", name, rows, methods, builders, **options)

    def theirs(name, **solvers):
        path = f"discriminant_analysis.{name}DiscriminantAnalysis"
        return {
            f"scikit-learn {key}": new("scikit-learn", path, solver=key, **s) for key, s in solvers.items()
        }

    quadratic = theirs("Quadratic", svd={"reg_param": 0.1}, eigen={"shrinkage": 0.1})
    yield row(
        "GaussianBayes", 10_000, VOTES, ours("bayes.GaussianBayes", shrinkage=0.1) | quadratic, **SOLVED
    )
    naive = {"scikit-learn": lambda _: GaussianNB()}
    yield row(
        "GaussianBayes diag", 10_000, VOTES, ours("bayes.GaussianBayes", covariance_type="diag") | naive
    )
    fisher = ours("discriminant_analysis.FisherDiscriminant") | theirs("Linear", svd={}, eigen={})
    yield row("FisherDiscriminant", 10_000, f"{VOTES} transform", fisher, **OTHER_MODEL)
    fisher = ours("discriminant_analysis.KernelFisherDiscriminant", threshold="means", alpha=1e-3)
    builders = fisher | numpy(plain.KernelFisher)
    yield row("KernelFisherDiscriminant", 400, "predict transform", builders, **OTHER_MODEL)
    mixture = GaussianMixture(covariance_type="diag", init_params="random", reg_covar=1e-3, random_state=0)
    builders = ours("bayes.BayesClassifier", densities=mixture) | numpy(plain.Bayes, mixture)
    yield row("BayesClassifier", 10_000, VOTES, builders)
    for name, kind, options in [
        ("MinimumRiskClassifier", plain.MinimumRisk, {}),
        ("NeymanPearsonClassifier", plain.NeymanPearson, TWO_CLASSES),
    ]:
        # Both sides wrap the same model, so these rows time the wrapper.
        wrapped = find(OURS, "bayes.GaussianBayes")("diag")
        builders = ours(f"bayes.{name}", estimator=wrapped) | numpy(kind, wrapped)
        yield row(name, 10_000, "predict", builders, **options)
    builders = each("decomposition.PCA", BOTH, n_components=2, random_state=0)
    yield row("PCA", 10_000, "transform", builders, **SOLVED, **NO_LABELS)
    settings = {"n_components": 5, "kernel": "rbf", "eigen_solver": "arpack", "random_state": 0}
    builders = each("decomposition.KernelPCA", SKLEARN, gamma, **settings)
    yield row("KernelPCA", 600, "transform", builders, **SOLVED, **NO_LABELS)
    scaler = new("scikit-learn", "preprocessing.StandardScaler", lambda d: {"with_mean": not is_csr(d)})
    builders = ours("model_selection.Standardizer") | {"scikit-learn": scaler}
    yield row("Standardizer", 10_000, "transform", builders, **NO_LABELS)


def is_csr(data):
    return hasattr(data.X, "tocsr")


def grid(data, prefix="", side=3):
    steps = 4.0 ** (np.arange(side) - 1)
    return {f"{prefix}C": list(steps), f"{prefix}gamma": list(data.gamma * steps / 2)}


def search(library, name="GridSearchCV", model="SVC", scaled=False, **fixed):
    """intelex and we use threads. scikit-learn's own SVMs get a process per core."""

    def build(data):
        svm, space = find(library, f"svm.{model}")(), grid(data)
        if scaled:
            svm = Pipeline([("scale", StandardScaler(with_mean=not is_csr(data))), ("svm", svm)])
            space = grid(data._replace(gamma=1 / data.X.shape[1]), "svm__", 4)
        kind = find(OURS if library == OURS else "scikit-learn", f"model_selection.{name}")
        return kind(svm, space, cv=3, n_jobs=data.n_jobs if library == "scikit-learn" else None, **fixed)

    return build


def searches():
    def row(name, builders, **options):
        return subject("searches", name, 400, "predict", builders, **options)

    def kernel_search(data):
        space = {key: (values[0], values[-1]) for key, values in grid(data).items()}
        return {"estimator": find(OURS, "svm.SVC")(), "space": space}

    yield row("GridSearchCV", {library: search(library) for library in (OURS, *BOTH)})
    few = {"name": "RandomizedSearchCV", "n_iter": 4, "random_state": 0}
    yield row("RandomizedSearchCV", {library: search(library, **few) for library in (OURS, *BOTH)})
    builders = ours("model_selection.KernelSearch", kernel_search, method="grid", max_evaluations=9, cv=3)
    yield row("KernelSearch", builders | {library: search(library) for library in BOTH})
    for model, options in [("SVC", {}), ("SVR", NUMBERS)]:
        peers = {library: search(library, model=model, scaled=True) for library in BOTH}
        yield row(f"Auto{model}", ours(f"model_selection.Auto{model}", cv=3) | peers, **options)


SUBJECTS = [*svms(), *svm_family(), *neighbors(), *networks(), *dense_methods(), *searches()]
