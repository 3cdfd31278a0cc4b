"""Forecasts a sunspot-like series a year ahead with SVR, from a window of its past."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.model_selection import TimeSeriesSplit

from kernelrs.model_selection import AutoSVR

WINDOW, HORIZON = 24, 12

# Simulated months: cycles of about eleven years and of varying height, which rise faster than they fall.
rng = np.random.default_rng(0)
phases = [np.linspace(0, 4, rng.integers(110, 150)) for _ in range(10)]
cycles = [rng.uniform(300, 900) * phase**3 / np.exp(phase**1.5) for phase in phases]
series = rng.poisson(np.concatenate(cycles) / 3 + 5).astype(float)

windows = sliding_window_view(series, WINDOW + HORIZON)
X, y = windows[:, :WINDOW], windows[:, -1]
train, test = slice(len(y) * 3 // 4 - HORIZON), slice(len(y) * 3 // 4, None)

# Shuffled folds would let the search see the future.
model = AutoSVR(cv=TimeSeriesSplit(3, gap=HORIZON)).fit(X[train], y[train])
error = np.abs(model.predict(X[test]) - y[test]).mean()
naive_error = np.abs(X[test, -1] - y[test]).mean()
print(f"Mean error {error:.1f}, against {naive_error:.1f} for repeating the last value")
