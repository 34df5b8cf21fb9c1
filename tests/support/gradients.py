"""Checking an analytic gradient against central differences."""

import numpy as np
import pytest


def assert_gradient_matches_differences(objective, x, tolerance, step_size=1e-5):
    gradient, unused = np.empty((2, len(x)))
    objective.evaluate_density(x, gradient)
    differences = [
        objective.evaluate_density(x + step, unused) - objective.evaluate_density(x - step, unused)
        for step in step_size * np.eye(len(x))
    ]
    assert gradient == pytest.approx(np.divide(differences, 2 * step_size), abs=tolerance)
