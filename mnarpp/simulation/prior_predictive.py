"""Tables that are simulated from the priors."""

from typing import Any

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.inference.em.fitting import resolve_spec_and_table
from mnarpp.limits import validate_result_size
from mnarpp.model.prior_sampling import sample_prior_parameters
from mnarpp.model.space import ParameterSpace
from mnarpp.results.parametric import ParametricResult
from mnarpp.simulation.simulate import Simulation, create_simulation, create_template
from mnarpp.spec.mixture import Mixture
from mnarpp.validation import resolve_seed, validate_integer


def sample_prior_predictive(
    spec: Mixture | ParametricResult,
    table: Any = None,
    *,
    n_replicates: int = 100,
    n_rows: int | None = None,
    seed: int | None = None,
) -> list[Simulation]:
    """Sample parameters from the priors, and a table with missing values from each draw.

    Parameters
    ----------
    spec, table
        A specification and the table that gives the columns and scales the default priors, or a
        Fit or a Posterior alone. Only a result has the extensions that ``"auto"`` selects.
    n_replicates
        The number of draws.
    n_rows
        Of each simulated table; by default as many as ``table`` has.
    seed
        The same seed gives the same tables.

    Examples
    --------
    >>> import mnarpp as mp
    >>> table = mp.simulate(mp.Mixture(2), n_rows=300, seed=1).table
    >>> mp.sample_prior_predictive(mp.Mixture(2), table, n_replicates=2, seed=0)[0].table.shape
    (300, 4)
    """
    n_replicates, seed = validate_integer("n_replicates", n_replicates), resolve_seed(seed)
    space, encoded = resolve_prior_model(spec, table, seed)
    rng = np.random.default_rng(seed)
    template = create_template(space.schema, encoded.frame, encoded.row_weights, n_rows, rng)
    n_cells = 2 * n_replicates * template.n_rows * len(space.schema.columns)
    validate_result_size(f"{n_replicates:,} tables", n_cells, "Request fewer, or fewer n_rows.")

    # A wide prior can overflow the inverse of a transform.
    @np.errstate(over="ignore", invalid="ignore")
    def sample_simulation() -> Simulation:
        parameters = sample_prior_parameters(space, rng)
        arrays = space.unstandardize_parameters(parameters, np)
        return create_simulation(space, arrays, parameters, template, encoded.frame, rng)

    return [sample_simulation() for _ in range(n_replicates)]


def resolve_prior_model(spec: Any, table: Any, seed: int) -> tuple[ParameterSpace, EncodedTable]:
    """Return the space and the encoded table of a Mixture and a table, or of a result."""
    if not isinstance(spec, ParametricResult):
        mixture, encoded = resolve_spec_and_table(spec, table, seed)
        return ParameterSpace(mixture, encoded.schema), encoded
    if table is not None:
        raise InputError(
            "A result has its own table. To use another table, pass result.spec with it.",
            "conflicting_table",
        )
    return spec.space, spec.table
