"""The calls on Dask arrays, with Dask's local threads. scale.py times a cluster of processes."""

import numpy as np
from functions import all_but
from subject import OURS, Call, Subject, find, sample

N_BLOCKS = 8
WITHOUT = all_but("float32", "narrow", "duplicates", "noise")


def in_blocks(values):
    import dask.array as da

    return da.from_array(values, (-(-len(values) // N_BLOCKS), *values.shape[1:])).persist()


def trained(library, name):
    """The peers cannot train on blocks, so they gather them first."""

    def calls(data, case):
        X, y = in_blocks(data.X), in_blocks(data.y)

        def fit():
            if library == OURS:
                return find(OURS, f"distributed.Distributed{name}")().fit(X, y)
            return find(library, f"svm.{name}")().fit(X.compute(), y.compute())

        yield Call("fit", fit, lambda model: {"score": model.score(data.X_test, data.y_test)})

    return calls


def searched(library):
    def calls(data, case):
        X = in_blocks(data.X)

        def search():
            if library == OURS:
                return find(OURS, "distributed.DistributedNeighbors")().fit(X).kneighbors(data.X_test)[0]
            return find(library, "neighbors.NearestNeighbors")().fit(X.compute()).kneighbors(data.X_test)[0]

        yield Call("fit and query", search)

    return calls


def predicted(library):
    def calls(data, case):
        X, model = in_blocks(data.X_test), find(library, "svm.SVR")().fit(data.X, data.y)

        def predict():
            if library == OURS:
                return find(OURS, "distributed.predict")(model, X).compute()
            return X.map_blocks(model.predict, drop_axis=1, meta=np.empty(0)).compute()

        yield Call("predict", predict, sample)

    return calls


def subject(name, rows, contestant, *arguments, **options):
    contestants = {library: contestant(library, *arguments) for library in (OURS, "scikit-learn", "intelex")}
    return Subject("Dask arrays", name, rows, contestants, without=WITHOUT, **options)


SUBJECTS = [
    subject("DistributedSVC", 2000, trained, "SVC"),
    subject("DistributedSVR", 2000, trained, "SVR", kind="numbers"),
    subject("DistributedNeighbors", 10_000, searched),
    subject("predict", 2000, predicted, kind="numbers", tolerance=0.03),
]
