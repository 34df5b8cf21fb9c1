"""Covariance structures. Each name in ``COVARIANCES`` is a module that defines ``STRUCTURE``."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module

from mnarpp.data.schema import Column
from mnarpp.exceptions import InputError
from mnarpp.limits import MAX_CORRELATED_COLUMNS
from mnarpp.messages import Option
from mnarpp.model.covariance.base import CovarianceStructure, Freedom
from mnarpp.spec.mixture import Mixture


@cache
def get_covariance_structure(name: str) -> type[CovarianceStructure]:
    return import_module(f"{__name__}.{name}").STRUCTURE


def create_covariance_structure(spec: Mixture, columns: Sequence[Column]) -> CovarianceStructure:
    """Return the structure of a specification, or its diagonal equivalent for one column."""
    structure, n_columns = get_covariance_structure(spec.covariance), len(columns)
    if structure.is_correlated and n_columns > MAX_CORRELATED_COLUMNS:
        raise InputError(
            t"{n_columns:,} continuous columns are above the limit of {MAX_CORRELATED_COLUMNS} for "
            t"{spec.covariance} covariance. Use {Option('covariance', 'diag')}.",
            "limit_exceeded",
        )
    if structure.is_correlated and n_columns == 1:
        is_shared = Freedom.CLUSTER_VOLUME not in structure.freedom
        structure = get_covariance_structure("tied_diag" if is_shared else "diag")
    return structure(spec, columns)
