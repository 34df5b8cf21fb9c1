"""Print the tables of docs/performance.md: ``python -m benchmarks [SECTION ...]``. Linux only."""

import argparse
import importlib

SECTIONS = ["point_fits", "searches", "posteriors", "pymc_models", "alone", "wide"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", choices=SECTIONS)
parser.add_argument("--rows", nargs="+", default=[], help="of the section searches")
arguments = parser.parse_args()
for section in arguments.sections or SECTIONS:
    rows = arguments.rows if section == "searches" else []
    importlib.import_module(f"benchmarks.{section}").main(*rows)
