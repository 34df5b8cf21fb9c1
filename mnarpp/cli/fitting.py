"""Running the configured search or semiparametric fit, locally or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, cast

import pandas as pd

import mnarpp as mp
from mnarpp.cli.config import AnalysisConfig, parse_cluster_counts, parse_structure, split_on_commas
from mnarpp.exceptions import InputError
from mnarpp.model_selection.search import DEFAULT_CLUSTER_COUNTS
from mnarpp.results.comparison import Comparison
from mnarpp.validation import validate_choice

_DEFAULT_BOOTSTRAP_RESAMPLES = 200


def fit_best_model(
    config: AnalysisConfig, table: pd.DataFrame, **options: Any
) -> tuple[Any, Comparison | None]:
    """Return the best point fit, and the comparison if it has several candidates or any notes."""
    options |= config.get_settings(
        "survey_weight", "strata", "psu", sample_weight="weight", n_starts="starts"
    )
    options["kinds"] = {name: kind for name, kind in config.kinds.items() if name in table}
    cluster_counts = None if config.clusters is None else parse_cluster_counts(config.clusters)
    if config.semiparametric:
        options["n_bootstrap"] = (
            _DEFAULT_BOOTSTRAP_RESAMPLES if config.bootstrap is None else config.bootstrap
        )
        return mp.fit_semiparametric(
            table, cluster_counts or DEFAULT_CLUSTER_COUNTS, **options
        ), None

    for name in config.priors:
        validate_choice("prior", name, [field.name for field in fields(mp.Priors)])
    for key, names in config.get_settings("mechanisms", "covariances").items():
        options[key] = "all" if "all" in names else split_on_commas(names)
    comparison = mp.search(
        table,
        cluster_counts,
        ignorable=[name for name in config.ignorable if name in table],
        priors=mp.Priors(**cast(dict[str, Any], config.priors)),
        structure=parse_structure(config.structure),
        **config.get_settings("link", "criterion", "covariates", "safeguards", "drop_candidates"),
        **options,
    )
    # A partial search is useful in a notebook, but output files would present it as complete.
    if any(note.code == "interrupted" for note in comparison.notes):
        raise KeyboardInterrupt
    return comparison.best, comparison if len(comparison.table) > 1 or comparison.notes else None


@contextmanager
def connect_to_scheduler(address: str | None) -> Iterator[Any]:
    """Yield a Dask client of the scheduler at ``address``, or None if there is no address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask: pip install distributed.", "missing_dependency"
        ) from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        reason = str(error)
        raise InputError(
            t"Cannot reach the Dask scheduler {address!r}: {reason}.", "scheduler_unreachable"
        ) from None
    with client:
        if not client.nthreads():
            raise InputError(
                t"The Dask scheduler {address!r} has no workers. Start some.", "no_workers"
            )
        yield client
