"""The implementation of ``mnarpp analyze`` and ``mnarpp predict``."""

import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import mnarpp as mp
from mnarpp.cli.columns import check_repeated_ids, select_columns, split_column_lists
from mnarpp.cli.config import POSTERIOR_KEYS, AnalysisConfig
from mnarpp.cli.console import print_text
from mnarpp.cli.fitting import connect_to_scheduler, fit_best_model
from mnarpp.cli.input_tables import PERSISTED_KEYS, load_analysis_table, read_prediction_table
from mnarpp.cli.output_files import encode_csv, format_memberships, validate_output_paths
from mnarpp.cli.summaries import format_outcomes, format_ranking, format_summary
from mnarpp.data.kinds import validate_kinds
from mnarpp.exceptions import InputError, MnarppWarning, emit_warnings
from mnarpp.io.atomic import write_atomically
from mnarpp.io.storage.file import load_reading_options, serialize_result
from mnarpp.results.comparison import Comparison
from mnarpp.validation import resolve_seed

_OUTPUT_FILE_NAMES = ("report.html", "memberships.csv", "result.nc")


def run_analysis(
    config: AnalysisConfig, output_directory: Path, force: bool, scheduler: str | None
) -> None:
    """Fit, print a summary, and write the three output files atomically."""
    # Imported here because predict needs neither Matplotlib nor scipy.stats.
    from mnarpp.cli.further_analyses import run_further_analyses
    from mnarpp.reporting.page import render_report

    output_paths = [output_directory / name for name in _OUTPUT_FILE_NAMES]
    input_paths = config.get_settings("file").values()
    validate_output_paths(output_paths, force, input_paths)
    validate_kinds(config.kinds)
    with warnings.catch_warnings(record=True, action="always", category=MnarppWarning) as caught:
        frame = load_analysis_table(config)
    # These are printed now, and reach the report as notes.
    reading_notes = [w.message.args[0] for w in caught if isinstance(w.message, MnarppWarning)]
    emit_warnings(reading_notes)
    if config.psu is not None and config.psu == frame.index.name:
        frame = frame.assign(**{config.psu: frame.index})
    config = split_column_lists(config, frame)
    table, outcomes = select_columns(config, frame)

    seed = resolve_seed(config.seed)
    common_options: dict[str, Any] = {"seed": seed, "progress": sys.stderr.isatty()}
    # The summary repeats these warnings as its notes.
    with (
        warnings.catch_warnings(action="ignore", category=MnarppWarning),
        connect_to_scheduler(scheduler) as executor,
    ):
        result, comparison = fit_best_model(config, table, executor=executor, **common_options)
        if comparison is not None:
            print_text(format_ranking(comparison))
        if config.has_posterior:
            settings = config.get_settings(*POSTERIOR_KEYS)
            try:
                result = mp.sample(result, executor=executor, **settings, **common_options)
            except InputError as error:
                # A survey design can rule out the posterior and still allow the fit.
                if config.posterior or error.message.code != "weighted_posterior":
                    raise
                print_text(f"No posterior was sampled. {error}")
        analyses, failures = run_further_analyses(config, frame, result, executor, **common_options)
    if notes := reading_notes + check_repeated_ids(frame.index) * (config.psu is None) + failures:
        result = replace(result, notes=(*notes, *result.notes))
    print_text(format_summary(result.summary()))
    if outcomes is not None:
        print_text(format_outcomes(result, outcomes))
    for summary in (
        *analyses.summarize_evidence(),
        *analyses.summarize_regressions(),
        *analyses.summarize_delta(),
    ):
        print_text(format_summary(summary))

    # Files may have been created during the fit.
    validate_output_paths(output_paths, force, input_paths)
    contents = (
        render_report(result, comparison, outcomes, analyses, config.title),
        encode_csv(format_memberships(result.membership)),
        serialize_result(result, config.get_settings(*PERSISTED_KEYS)),
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    write_atomically(dict(zip(output_paths, contents, strict=True)))
    print_text(
        f"Wrote {', '.join(_OUTPUT_FILE_NAMES)} in {output_directory}. "
        f"To repeat this run, use --seed {seed}."
    )


def run_prediction(
    result_path: Path, file: Path, output: Path | TextIO, force: bool, flags: Mapping[str, Any]
) -> None:
    """Write the memberships of a file's rows under a saved result, or a comparison's best."""
    if isinstance(output, Path):
        validate_output_paths([output], force, [result_path, file])
    result = mp.load(result_path)
    result = result.best if isinstance(result, Comparison) else result
    table = read_prediction_table(str(file), result, load_reading_options(result_path), flags)
    text = format_memberships(result.predict_proba(table))
    if isinstance(output, Path):
        output.parent.mkdir(parents=True, exist_ok=True)
        write_atomically({output: encode_csv(text)})
    else:
        output.write(text)
        output.flush()
