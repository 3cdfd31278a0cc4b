"""Tunes an SVM on handwritten digits, saves it, and loads it again."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_digits

from kernelrs.io import load, save
from kernelrs.model_selection import AutoSVC, train_test_split

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
model = AutoSVC().fit(X, y)

with tempfile.TemporaryDirectory() as folder:
    save(model, Path(folder) / "digits.krs")
    accuracy = load(Path(folder) / "digits.krs").score(X_test, y_test)
print(f"Chose {model.best_params_} in {len(model.history_)} trials. Test accuracy {accuracy:.1%}")
