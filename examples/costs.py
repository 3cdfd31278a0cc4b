"""Decides on breast tumours when missing a malignant one costs twenty times a false alarm."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelrs.bayes import MinimumRiskClassifier
from kernelrs.svm import SVC

X, X_test, y, y_test = train_test_split(*load_breast_cancer(return_X_y=True), test_size=0.5, random_state=0)
svm = make_pipeline(StandardScaler(), SVC(probability=True, random_state=0))

# loss_matrix[action, truth], where class 0 is malignant.
rule = MinimumRiskClassifier(svm, loss_matrix=[[0, 1], [20, 0]]).fit(X, y)
cost = rule.mean_loss(X_test, y_test)
plain_cost = rule.loss_matrix_[rule.estimator_.predict(X_test), y_test].mean()
print(f"Mean cost {cost:.3f}, against {plain_cost:.3f} for the SVM's own decisions")
