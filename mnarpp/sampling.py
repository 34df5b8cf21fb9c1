"""The public ``sample``, which dispatches to the built-in posterior or to a PyMC model's."""

import sys
from typing import TYPE_CHECKING, Any

from mnarpp.exceptions import InputError
from mnarpp.inference.em.count_families import select_count_families
from mnarpp.inference.em.fitting import resolve_spec_and_table, validate_start_count
from mnarpp.inference.mcmc.options import SamplerOptions
from mnarpp.inference.mcmc.sampling import MISSING_MODES, sample_mixture
from mnarpp.inference.structure.automatic import prepare_screened_table
from mnarpp.limits import MAX_CHAINS, MAX_DRAWS
from mnarpp.messages import Option
from mnarpp.model.space import ParameterSpace
from mnarpp.parallel import count_available_cores
from mnarpp.results.fit import Fit
from mnarpp.results.posterior import Posterior
from mnarpp.spec.mixture import Mixture
from mnarpp.validation import resolve_seed, validate_choice, validate_fraction, validate_integer

if TYPE_CHECKING:
    import pymc as pm


def sample(
    spec: Mixture | Fit | pm.Model,
    table: Any = None,
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    executor: Any = None,
    missing: str = "marginalize",
    target_accept: float | None = None,
    n_starts: int | None = None,
    sample_weight: Any = None,
    survey_weight: Any = None,
    strata: Any = None,
    psu: Any = None,
    seed: int | None = None,
    progress: bool = True,
) -> Posterior:
    """Sample a mixture's posterior by NUTS, around the best optimum that EM finds and its rivals.

    The density is that of :func:`build_model`. Competing modes are weighted by their posterior
    mass. Labels are aligned across draws, and the result warns of a high R-hat, a low effective
    sample size, divergences, transitions that reach the maximum tree depth, or a low BFMI.

    Parameters
    ----------
    spec
        The model; or a Fit, such as a search's ``best``, which supplies its table and its optimum;
        or a PyMC model from :func:`build_model` or with :func:`observe` in it.
    table
        A pandas, Polars or Arrow table, or a 2-D array.
    draws, tune
        For each chain. By default 1,000 draws, or 2,000 with slopes or nodes, after 150 tuning
        steps, or 300 if the posterior is far from normal. A large table whose slopes are nearly
        normal has 1,000.
    chains, cores
        By default all cores are used. The draws do not depend on how many.
    executor
        Runs the chains, as for :func:`search`. The draws are the same.
    missing
        ``"marginalize"`` integrates out the missing values. ``"nodes"`` samples the continuous
        ones as ``missing_values``; it is slower, and gives the same posterior.
    target_accept
        Nearer 1 takes smaller steps, with fewer divergences. By default it is chosen by how far
        from normal the posterior is; on a large table it is usually 0.8.
    sample_weight, survey_weight, strata, psu
        As for :func:`fit`; a Fit has its own. Frequencies give the posterior of the repeated rows.
        A survey gives a pseudo-posterior, whose draws are rescaled to the design's variance.
    n_starts, seed, progress
        As for :func:`fit`.

    Examples
    --------
    >>> import mnarpp as mp
    >>> table = mp.simulate(mp.Mixture(2, "MNARz"), n_rows=300, seed=1).table
    >>> mp.sample(mp.Mixture(2, "MNARz"), table, seed=0).idata.posterior["weights"].shape
    (4, 1000, 2)
    """
    validate_choice("missing", missing, MISSING_MODES)
    if target_accept is not None:
        target_accept = validate_fraction("target_accept", target_accept)
    options = SamplerOptions(
        draws=None if draws is None else validate_integer("draws", draws, 8, MAX_DRAWS),
        tune=None if tune is None else validate_integer("tune", tune, 10, MAX_DRAWS),
        chains=validate_integer("chains", chains, maximum=MAX_CHAINS),
        cores=count_available_cores() if cores is None else validate_integer("cores", cores),
        executor=executor,
        target_accept=target_accept,
        n_starts=validate_start_count(n_starts),
        seed=resolve_seed(seed),
        progress=progress,
    )
    weighting = sample_weight, survey_weight, strata, psu
    if not isinstance(spec, Mixture) and any(option is not None for option in weighting):
        raise InputError(
            t"{Option('sample_weight')}, {Option('survey_weight')}, {Option('strata')} and "
            t"{Option('psu')} go with a Mixture and a table. A Fit has its own.",
            "conflicting_weights",
        )
    # A PyMC model can exist only once PyMC has been imported.
    if "pymc" in sys.modules and isinstance(spec, sys.modules["pymc"].Model):
        if table is not None or missing != "marginalize":
            raise InputError(
                t"A PyMC model has its own table and {Option('missing')}. Pass them to "
                t"build_model or observe.",
                "conflicting_table",
            )
        from mnarpp.pymc_backend.sampling import sample_model

        return sample_model(spec, options)
    if isinstance(spec, Mixture):
        mixture, encoded = spec, prepare_screened_table(spec, table, *weighting)
        encoded = select_count_families([spec], encoded, options.seed)
    else:
        mixture, encoded = resolve_spec_and_table(spec, table, options.seed)
    given_fit = spec if isinstance(spec, Fit) else None
    space = ParameterSpace(mixture, encoded.schema)
    return sample_mixture(space, encoded, given_fit, missing, options)
