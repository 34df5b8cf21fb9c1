"""The commands and flags of ``mnarpp``.

pandas and numba are imported only once a command runs, so that ``--help`` is fast.
"""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import mnarpp
from mnarpp.cli.config_file import is_toml_file, load_config
from mnarpp.cli.toml_syntax import translate_error
from mnarpp.data.kinds import KINDS
from mnarpp.exceptions import InputError
from mnarpp.spec.mixture import COVARIANCES

app = typer.Typer(add_completion=False, rich_markup_mode=None)


def _declare_option(flag: str, metavar: str | None, help_text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help_text, show_default=False)


def _declare_argument(metavar: str, help_text: str) -> Any:
    return typer.Argument(metavar=metavar, help=help_text, show_default=False)


OptionalStr = str | None
OptionalStrList = list[str] | None
OptionalInt = int | None
ForceOption = Annotated[bool, _declare_option("--force", None, "Replace existing output.")]
IdOption = Annotated[
    OptionalStr, _declare_option("--id", "COLUMN", "The column that identifies rows.")
]
NaOption = Annotated[
    OptionalStrList,
    _declare_option("--na", "CODE", "A missing value code, such as -999. Repeatable."),
]
SheetOption = Annotated[OptionalStr, _declare_option("--sheet", "NAME", "The sheet of a workbook.")]
SeparatorOption = Annotated[
    OptionalStr, _declare_option("--separator", "MARK", "Between cells: a character, or tab.")
]
DecimalOption = Annotated[
    OptionalStr, _declare_option("--decimal", "MARK", "The decimal mark: . or ,")
]
EncodingOption = Annotated[
    OptionalStr, _declare_option("--encoding", "NAME", "Such as cp1250. Default: detected.")
]
HeaderOption = Annotated[
    OptionalInt, _declare_option("--header", "LINE", "The header line, from 1; 0 for none.")
]
SkipRowsOption = Annotated[
    OptionalInt, _declare_option("--skip-rows", "N", "Rows below the header that are not data.")
]
ValueLabelsOption = Annotated[
    bool | None,
    _declare_option(
        "--value-labels/--no-value-labels", None, "Read labelled codes as levels, or as codes."
    ),
]
LetterCaseOption = Annotated[
    OptionalStr,
    _declare_option("--letter-case", "merge|keep", "For levels that differ only in case."),
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"mnarpp {mnarpp.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Cluster a table whose missing values are informative."""


@app.command()
def analyze(
    context: typer.Context,
    source: Annotated[
        Path | None,
        _declare_argument(
            "FILE | ANALYSIS.toml",
            "A text, Excel, Parquet, SPSS, Stata or SAS table, or an analysis. "
            "Default: a simulated hospital table.",
        ),
    ] = None,
    out: Annotated[
        Path, _declare_option("--out", "DIR", "Output directory. Default: mnarpp-output.")
    ] = Path("mnarpp-output"),
    force: ForceOption = False,
    title: Annotated[
        OptionalStr, _declare_option("--title", "TEXT", "The title of the report.")
    ] = None,
    id: IdOption = None,
    na: NaOption = None,
    drop: Annotated[
        OptionalStrList, _declare_option("--drop", "COLUMN", "Exclude. Repeatable.")
    ] = None,
    columns: Annotated[
        OptionalStrList,
        _declare_option("--column", "COLUMN", "Cluster on these alone. Repeatable."),
    ] = None,
    kinds: Annotated[
        OptionalStrList,
        _declare_option(
            "--kind",
            "COLUMN=KIND",
            f"One of {', '.join(KINDS)}. Repeatable.",
        ),
    ] = None,
    ignorable: Annotated[
        OptionalStrList,
        _declare_option("--ignorable", "COLUMN", "Its missingness is uninformative. Repeatable."),
    ] = None,
    covariates: Annotated[
        OptionalStrList,
        _declare_option("--covariate", "COLUMN", "Predicts the cluster. Repeatable."),
    ] = None,
    outcomes: Annotated[
        OptionalStrList,
        _declare_option("--outcome", "COLUMN", "Summarize by cluster; do not cluster. Repeatable."),
    ] = None,
    weight: Annotated[
        OptionalStr,
        _declare_option("--weight", "COLUMN", "Integer frequencies."),
    ] = None,
    survey_weight: Annotated[
        OptionalStr,
        _declare_option("--survey-weight", "COLUMN", "Sampling weights."),
    ] = None,
    strata: Annotated[
        OptionalStr, _declare_option("--strata", "COLUMN", "A survey's strata.")
    ] = None,
    psu: Annotated[
        OptionalStr, _declare_option("--psu", "COLUMN", "Its primary sampling units.")
    ] = None,
    clusters: Annotated[
        OptionalStr,
        _declare_option(
            "--clusters", "N|A-B", "A number or a range. Default: 1-6, extended as needed."
        ),
    ] = None,
    mechanisms: Annotated[
        OptionalStrList,
        _declare_option(
            "--mechanism",
            "NAME",
            "Such as MNARz, or all. Repeatable. Default: the five without slopes.",
        ),
    ] = None,
    covariances: Annotated[
        OptionalStrList,
        _declare_option(
            "--covariance",
            "NAME",
            f"One of {', '.join(COVARIANCES)}, or all. Repeatable. Default: full, tied and diag.",
        ),
    ] = None,
    link: Annotated[
        OptionalStr, _declare_option("--link", "probit|logit", "Default: probit.")
    ] = None,
    criterion: Annotated[
        OptionalStr, _declare_option("--criterion", "icl|bic", "Default: icl.")
    ] = None,
    structure: Annotated[
        OptionalStr,
        _declare_option(
            "--structure",
            "auto|basic",
            "Screen outliers and select model extensions by BIC, or not. Default: auto.",
        ),
    ] = None,
    safeguards: Annotated[
        bool | None,
        _declare_option(
            "--safeguards/--no-safeguards", None, "--no-safeguards is --structure basic."
        ),
    ] = None,
    drop_candidates: Annotated[
        bool | None,
        _declare_option(
            "--drop-candidates/--no-drop-candidates",
            None,
            "Stop fitting the models that cannot win, or fit all in full. Default: stop.",
        ),
    ] = None,
    starts: Annotated[
        OptionalInt, _declare_option("--starts", "N", "Random starts for each model.")
    ] = None,
    seed: Annotated[
        OptionalInt, _declare_option("--seed", "N", "Default: a new one, which is printed.")
    ] = None,
    posterior: Annotated[
        bool | None,
        _declare_option("--posterior/--no-posterior", None, "Sample the best model, or not."),
    ] = None,
    draws: Annotated[OptionalInt, _declare_option("--draws", "N", "Draws in each chain.")] = None,
    tune: Annotated[
        OptionalInt, _declare_option("--tune", "N", "Tuning steps in each chain.")
    ] = None,
    chains: Annotated[OptionalInt, _declare_option("--chains", "N", "Default: 4.")] = None,
    target_accept: Annotated[
        float | None, _declare_option("--target-accept", "P", "Nearer 1 gives fewer divergences.")
    ] = None,
    semiparametric: Annotated[
        bool | None, _declare_option("--semiparametric", None, "Fit clusters of any shape instead.")
    ] = None,
    bootstrap: Annotated[
        OptionalInt,
        _declare_option("--bootstrap", "N", "Resamples of a semiparametric fit. Default: 200."),
    ] = None,
    lrt: Annotated[
        OptionalInt,
        _declare_option("--lrt", "N", "Test one cluster fewer and more, with N replicates."),
    ] = None,
    stability: Annotated[
        OptionalInt, _declare_option("--stability", "N", "Refit to N bootstrap samples.")
    ] = None,
    regress: Annotated[
        OptionalStrList,
        _declare_option("--regress", "COLUMN", "Regress on the clusters. Repeatable."),
    ] = None,
    events: Annotated[
        OptionalStrList,
        _declare_option("--event", "TIME=EVENT", "Regress a time to event. Repeatable."),
    ] = None,
    adjust: Annotated[
        OptionalStrList,
        _declare_option("--adjust", "COLUMN", "A covariate of those regressions. Repeatable."),
    ] = None,
    delta: Annotated[
        OptionalStr,
        _declare_option("--delta", "COLUMN", "Shift its imputations, to find a tipping point."),
    ] = None,
    deltas: Annotated[
        OptionalStr, _declare_option("--deltas", "A,B,...", "The shifts, in the column's units.")
    ] = None,
    arm: Annotated[
        OptionalStr, _declare_option("--arm", "COLUMN", "The trial's arms, for --delta.")
    ] = None,
    scheduler: Annotated[
        OptionalStr,
        _declare_option("--scheduler", "ADDRESS", "Search on a Dask cluster; it gets the table."),
    ] = None,
    sheet: SheetOption = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    header: HeaderOption = None,
    skip_rows: SkipRowsOption = None,
    letter_case: LetterCaseOption = None,
    value_labels: ValueLabelsOption = None,
) -> None:
    """Search for the best model, sample it, and write a report.

    Prints a summary, and writes report.html, memberships.csv and result.nc. Repeatable options
    that name columns, mechanisms or covariances also take a list with commas.
    """
    flags = _collect_flags(context.params, "source", "out", "force", "scheduler")
    if kinds:
        usage = "--kind takes COLUMN=KIND, as in --kind bili=lognormal"
        flags["kinds"] = _parse_assignments(kinds, usage, "invalid_kind_assignment")
    if events:
        usage = "--event takes TIME=EVENT, as in --event days=died"
        flags["events"] = _parse_assignments(events, usage, "invalid_event")
    if deltas:
        flags["deltas"] = _parse_deltas(deltas)
    config = load_config(source, flags)
    from mnarpp.cli.commands import run_analysis

    try:
        run_analysis(config, out.expanduser(), force, scheduler)
    except InputError as error:
        if source is None or not is_toml_file(source):
            raise
        raise translate_error(error, config, flags) from None


@app.command()
def inspect(
    context: typer.Context,
    file: Annotated[Path, _declare_argument("FILE", "A table.")],
    out: Annotated[
        Path | None,
        _declare_option("--out", "TOML", "The analysis to write. Default: FILE's name, here."),
    ] = None,
    force: ForceOption = False,
    id: IdOption = None,
    na: NaOption = None,
    sheet: SheetOption = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    header: HeaderOption = None,
    skip_rows: SkipRowsOption = None,
    letter_case: LetterCaseOption = None,
    value_labels: ValueLabelsOption = None,
) -> None:
    """List each column's kind, missing values and problems.

    Also writes a starter analysis for mnarpp analyze, which leaves out the unusable columns.
    """
    output = (out or Path(f"{file.stem}.toml")).expanduser()
    if not is_toml_file(output):
        raise InputError(t"--out must end in .toml, but is {str(out)!r}.", "invalid_output")
    from mnarpp.cli.inspection import run_inspection

    run_inspection(file, output, force, _collect_flags(context.params, "file", "out", "force"))


@app.command()
def predict(
    context: typer.Context,
    result: Annotated[Path, _declare_argument("RESULT", "A result.nc.")],
    file: Annotated[
        Path, _declare_argument("FILE", "New rows, with the columns that were fitted.")
    ],
    out: Annotated[
        Path | None, _declare_option("--out", "CSV", "Output file. Default: standard output.")
    ] = None,
    force: ForceOption = False,
    id: IdOption = None,
    na: NaOption = None,
    sheet: SheetOption = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    header: HeaderOption = None,
    skip_rows: SkipRowsOption = None,
    letter_case: LetterCaseOption = None,
    value_labels: ValueLabelsOption = None,
) -> None:
    """Classify new rows with a saved result.

    The --na, --id, --letter-case and --no-value-labels of the analysis apply again.
    """
    from mnarpp.cli.commands import run_prediction

    flags = _collect_flags(context.params, "result", "file", "out", "force")
    run_prediction(result, file, out.expanduser() if out else sys.stdout, force, flags)


def _collect_flags(parameters: Mapping[str, Any], *excluded: str) -> dict[str, Any]:
    """Return the parameters that were passed, except those in ``excluded``."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in parameters.items()
        if name not in excluded and value not in (None, (), [])
    }


def _parse_assignments(items: list[str], usage: str, code: str) -> dict[str, str]:
    """Split each item at its last equals sign. ``usage`` and ``code`` are for the error."""
    assignments = {}
    for assignment in items:
        name, equals, value = assignment.rpartition("=")
        if not equals:
            raise InputError(t"{usage}, not {assignment!r}.", code)
        assignments[name] = value
    return assignments


def _parse_deltas(text: str) -> list[float]:
    try:
        return list(map(float, text.split(",")))
    except ValueError:
        raise InputError(
            t"--deltas takes numbers, as in --deltas=-4,-2,2, not {text!r}.", "invalid_deltas"
        ) from None
