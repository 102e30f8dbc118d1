"""Simulated rows that leave most of a grid without data."""

import numpy as np


def clustered(rng: np.random.Generator, rows: int, dims: int) -> tuple[np.ndarray, np.ndarray]:
    """Simulate rows in twelve clusters inside the unit box."""
    centres = rng.uniform(0.1, 0.9, (12, dims))
    X = centres[rng.integers(12, size=rows)] + 0.05 * rng.normal(size=(rows, dims))
    X = 1 - np.abs(1 - np.abs(X))
    return X, np.sin(5 * X).sum(axis=1) + np.cos(7 * X.prod(axis=1)) + 0.05 * rng.normal(size=rows)
