"""The optional analyses of a fitted result: bootstraps, regressions and the delta analysis."""

from typing import Any

import pandas as pd

import mnarpp as mp
from mnarpp.cli.config import AnalysisConfig
from mnarpp.cli.flags import render_message
from mnarpp.exceptions import InputError
from mnarpp.messages import Message, Option, create_warning
from mnarpp.reporting.analyses import Analyses
from mnarpp.results.posterior import Posterior


def run_further_analyses(
    config: AnalysisConfig, frame: pd.DataFrame, result: Any, executor: Any, **options: Any
) -> tuple[Analyses, list[Message]]:
    """Run those that ``config`` requests. ``frame`` has all columns of the input file.

    An analysis that the data do not allow gives a warning, so that the fit is not lost.
    """
    failures = []

    def run_analysis(key: str, function: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except InputError as error:
            reason = render_message(error.message)
            failures.append(
                create_warning(t"{Option(key)} gave no result. {reason}", "analysis_failed")
            )
            return None

    regressions = [
        run_analysis(
            "regress", mp.regress_outcome, result, frame[name], frame[config.adjust],
            event=frame.get(config.events.get(name)),
        )
        for name in config.regressed_columns
    ]  # fmt: skip
    results = {}
    if config.delta is not None:
        arguments = result, config.delta, config.deltas
        results["delta"] = run_analysis(
            "delta", mp.run_delta_analysis, *arguments, by=frame.get(config.arm), **options
        )
    fit = result.fit if isinstance(result, Posterior) else result
    for key, function, source in [
        ("lrt", mp.run_bootstrap_lrt, fit),
        ("stability", mp.compute_stability, result),
    ]:
        if n := getattr(config, key):
            results[key] = run_analysis(
                key, function, source, n_bootstrap=n, executor=executor, **options
            )
    return Analyses(list(filter(None, regressions)), **results), failures
