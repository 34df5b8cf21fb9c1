"""A model at arbitrary parameters, and a table with every family."""

import numpy as np
import pandas as pd

from mnarpp.data.table import prepare_table
from mnarpp.model.space import ParameterSpace
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.results.parametric import create_dataset
from tests.support import oracle
from tests.support.scenarios import simulate_clinic

MIXED_KINDS = {"marker": "lognormal", "visits": "poisson", "days": "negative_binomial"}


def create_mixed_table(n=60):
    table, _ = simulate_clinic(n)
    rng = np.random.default_rng(1)
    table["age"] = table["age"].mask(rng.random(n) < 0.2)
    table["days"] = pd.Series(rng.negative_binomial(2, 0.2, n)).mask(rng.random(n) < 0.2)
    table["height"] = rng.normal(170, 9, n)
    table.iloc[0, :-1] = None
    return table


class ModelPoint:
    """A model at arbitrary parameters, far from any optimum."""

    def __init__(self, spec, data, perturbation_sd=0.4):
        self.table = prepare_table(data, spec.kinds, spec.covariates)
        self.space = ParameterSpace(spec, self.table.schema)
        self.x = self.space.layout.initial + np.random.default_rng(2).normal(
            0, perturbation_sd, self.space.size
        )
        self.arrays = self.space.compute_variables(self.x, self.table)
        self.kinds = {column.name: column.kind for column in self.table.schema.columns}

    @property
    def draws(self):
        return ParameterDraws.from_point(self.space, self.arrays)

    def compute_errors(self, table=None):
        table, link = table or self.table, self.space.spec.link
        params = create_dataset(self.arrays, self.space)
        expected = oracle.compute_row_log_likelihood(params, self.kinds, table.frame, link)
        return np.abs(self.draws.compute_log_likelihood(table)[0] - expected)
