"""Learns digits from batches that are seen once, testing on each batch before training on it."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.utils import gen_batches, shuffle

from kernelrs.svm import OnlineSVC

X, y = shuffle(*load_digits(return_X_y=True), random_state=0)
model, accuracies = OnlineSVC(C=10, gamma=0.001), []
for batch in gen_batches(len(y), 150):
    if batch.start:
        accuracies.append(model.score(X[batch], y[batch]))
    model.partial_fit(X[batch], y[batch], classes=np.arange(10))
print("Accuracy on each new batch:", " ".join(f"{accuracy:.0%}" for accuracy in accuracies))
