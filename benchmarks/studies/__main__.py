"""Run one study and print its tables as Markdown."""

import argparse
from contextlib import nullcontext
from importlib import import_module

from benchmarks.studies.runner import Runner

STUDIES = (
    "slides",
    "mechanisms",
    "poster",
    "calibration",
    "failures",
    "shapes",
    "labelled",
    "covariates",
    "imputation",
    "standard_errors",
    "likelihood_ratio",
    "outcomes",
)


def format_markdown(table):
    flat = table.reset_index().astype(object).fillna("")
    rows = [flat.columns, ["---"] * flat.shape[1], *flat.to_numpy()]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def connect_scheduler(address):
    if address is None:
        return nullcontext()
    from distributed import Client

    return Client(address)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.studies", description=__doc__)
    parser.add_argument("name", choices=STUDIES)
    parser.add_argument("--replicates", type=int, help="by default, as many as the docs report")
    parser.add_argument("--scheduler", help="a Dask scheduler whose workers can import benchmarks")
    parser.add_argument("--cache", help="a directory of completed replicates, for resuming a run")
    options = parser.parse_args(arguments)
    module = import_module(f"benchmarks.studies.{options.name}")
    with connect_scheduler(options.scheduler) as client:
        run = Runner(client, options.cache)
        for title, table in module.run_study(run, options.replicates or module.REPLICATES):
            print(f"### {title}\n\n{format_markdown(table)}\n", flush=True)


if __name__ == "__main__":
    main()
