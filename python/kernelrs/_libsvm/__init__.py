"""LIBSVM's data and models on NumPy alone, so that the command line starts without SciPy or scikit-learn."""
