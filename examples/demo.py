"""Trains the same SVM with kernelrs and with scikit-learn, on handwritten digits that scikit-learn ships."""

import time

import numpy as np
import sklearn.svm
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import kernelrs.svm

images, digits = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(images, digits, random_state=0)

# Shifting each training image by a pixel is the classic way to teach an SVM that position does not matter.
shifts = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
padded = np.pad(X.reshape(-1, 8, 8), ((0, 0), (1, 1), (1, 1)))
X = np.concatenate([np.roll(padded, shift, (1, 2))[:, 1:-1, 1:-1].reshape(-1, 64) for shift in shifts])
y = np.tile(y, len(shifts))

print(f"SVC(C=10) on {len(X):,} images of digits, using {kernelrs.simd_path()}")
for name, module in [("scikit-learn", sklearn.svm), ("kernelrs", kernelrs.svm)]:
    start = time.perf_counter()
    model = module.SVC(C=10).fit(X, y)
    fitted = time.perf_counter()
    accuracy = np.mean(model.predict(X_test) == y_test)
    fit, predict = 1e3 * (fitted - start), 1e3 * (time.perf_counter() - fitted)
    print(f"{name:>12}: accuracy {accuracy:.2%}, fit {fit:6.1f} ms, predict {predict:6.1f} ms")
