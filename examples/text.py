"""Tells from a docstring's words which package of Python's standard library it belongs to."""

import ast
import sysconfig
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from kernelrs.svm import SVC

texts, packages = [], []
for package in ("asyncio", "email", "logging"):
    for file in sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            text = isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node)
            if text and text not in texts:
                texts.append(text)
                packages.append(package)

X, X_test, y, y_test = train_test_split(texts, packages, random_state=0)
# The word counts stay sparse all the way into the solver.
model = make_pipeline(TfidfVectorizer(sublinear_tf=True), SVC(kernel="cosine", C=10)).fit(X, y)
accuracy = model.score(X_test, y_test)
print(f"{len(X)} docstrings, {len(model[0].vocabulary_)} words. Test accuracy {accuracy:.1%}")
