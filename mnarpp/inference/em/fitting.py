"""Point fits."""

from typing import Any

from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError, emit_warnings
from mnarpp.inference.em.count_families import select_count_families
from mnarpp.inference.structure.automatic import fit_with_structure, prepare_screened_table
from mnarpp.limits import MAX_STARTS
from mnarpp.results.fit import METHODS, Fit
from mnarpp.spec.mixture import Mixture, validate_spec
from mnarpp.validation import resolve_seed, validate_choice, validate_integer


def fit(
    spec: Mixture,
    table: Any,
    *,
    method: str = "map",
    n_starts: int | None = None,
    sample_weight: Any = None,
    survey_weight: Any = None,
    strata: Any = None,
    psu: Any = None,
    seed: int | None = None,
    progress: bool = True,
) -> Fit:
    """Fit a mixture to a table with missing values, by EM from many starts.

    Parameters
    ----------
    spec
        The model.
    table
        A pandas, Polars or Arrow table, or a 2-D array, with NaN, None or NA for missing values.
    method
        ``"map"`` finds the posterior mode and ``"ml"`` the maximum likelihood. ``"sem"`` runs
        stochastic EM from the latter and averages its iterates.
    n_starts
        The number of random starts; if they disagree, as many perturbations of the best solution
        are added. The default is 40 and, by maximum likelihood, the fit of every nested mechanism,
        so that a larger model never fits worse. Mechanisms with slopes add further starts.
    sample_weight
        Integer frequencies: a column's name or one number for each row. w means w copies.
    survey_weight
        Sampling weights, given likewise. They are rescaled to sum to the number of rows, and
        make the likelihood and the criteria pseudo-likelihood ones.
    strata, psu
        Each row's stratum and primary sampling unit, such as its school, given likewise. They
        determine the standard errors. Without ``survey_weight``, all rows have the same weight.
    seed
        The same seed gives the same result on any number of cores.
    progress
        Whether to show a progress bar once the call has taken a second.

    Examples
    --------
    >>> import mnarpp as mp
    >>> table = mp.simulate(mp.Mixture(2, "MNARz"), n_rows=300, seed=1).table
    >>> mp.fit(mp.Mixture(2, "MNARz"), table, seed=0).membership.shape
    (300, 2)
    """
    validate_spec(spec)
    validate_choice("method", method, METHODS)
    n_starts, seed = validate_start_count(n_starts), resolve_seed(seed)
    encoded = prepare_screened_table(spec, table, sample_weight, survey_weight, strata, psu)
    if encoded is not table:
        encoded = select_count_families([spec], encoded, seed)
    result = fit_with_structure(spec, encoded, method, n_starts, seed, progress)
    emit_warnings(result.notes)
    return result


def resolve_spec_and_table(
    spec: Mixture | Fit, table: Any, seed: int, keeps_redundant: bool = False
) -> tuple[Mixture, EncodedTable]:
    """Return a specification and its encoded table, from a Mixture and a table or from a Fit.

    A Fit's specification has the structure that it was fitted with.
    """
    if not isinstance(spec, Fit):
        validate_spec(spec)
        encoded = prepare_screened_table(spec, table, keeps_redundant=keeps_redundant)
        return spec, select_count_families([spec], encoded, seed)
    if table is not None:
        raise InputError(
            "A Fit has its own table. To use another table, pass fit.spec with it.",
            "conflicting_table",
        )
    return spec.space.spec, spec.table


def validate_start_count(n_starts: Any) -> int | None:
    return None if n_starts is None else validate_integer("n_starts", n_starts, maximum=MAX_STARTS)
