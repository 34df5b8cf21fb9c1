"""Plots of results. Each returns a Matplotlib Figure that is not registered with pyplot.

To display one, make it the last expression of a notebook cell, or call its ``savefig``.
"""

from mnarpp.plots.clusters import contributions, densities, profiles
from mnarpp.plots.delta import tipping_point
from mnarpp.plots.membership import projection, uncertainty
from mnarpp.plots.missing_values import imputations, missing_probability, sensitivity
from mnarpp.plots.missingness import missing_pattern, missing_rates
from mnarpp.plots.models import checks, criteria
from mnarpp.plots.priors import prior_predictive

__all__ = [
    "checks",
    "contributions",
    "criteria",
    "densities",
    "imputations",
    "missing_pattern",
    "missing_probability",
    "missing_rates",
    "prior_predictive",
    "profiles",
    "projection",
    "sensitivity",
    "tipping_point",
    "uncertainty",
]
