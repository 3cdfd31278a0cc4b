"""Learns what a handwritten zero looks like from zeros alone, and flags everything else."""

from sklearn.datasets import load_digits

from kernelrs.svm import OneClassSVM

X, digits = load_digits(return_X_y=True)
zeros, others = X[digits == 0], X[digits != 0]

# At most the share nu of the training samples falls outside the region.
model = OneClassSVM(nu=0.05).fit(zeros[::2])
false_alarms = (model.predict(zeros[1::2]) < 0).mean()
caught = (model.predict(others) < 0).mean()
print(f"Flagged {caught:.1%} of the other digits, and {false_alarms:.1%} of the unseen zeros")
