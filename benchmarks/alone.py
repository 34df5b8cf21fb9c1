"""Start-up time, time and memory on large tables, and speed-up on two cores."""

import importlib
import tempfile

from benchmarks.timing import format_duration, print_header, print_row, run_in_subprocess, time_call


def time_import():
    return time_call(lambda: importlib.import_module("mnarpp"))[0]


def time_function(function_name, n_rows, d=7, k=4, repeats=1):
    import mnarpp as mp
    from tests.support.scenarios import simulate_hospital

    values = simulate_hospital(n_rows, d, k).values
    arguments = (
        (values,)
        if function_name == "search"
        else (mp.Mixture(k, "MNARz", structure="basic"), values)
    )
    options = {"structure": "basic"} if function_name == "search" else {}
    return time_call(
        lambda: getattr(mp, function_name)(*arguments, seed=0, progress=False, **options), repeats
    )[0]


def main():
    print_header("Work", "Time", "Peak memory")
    print_row("`import mnarpp`", format_duration(run_in_subprocess(time_import)[0]), "")
    for function_name, label in [("fit", "fit"), ("sample", "posterior")]:
        with tempfile.TemporaryDirectory() as cache_directory:
            _, seconds, _ = run_in_subprocess(
                time_function, function_name, 500, NUMBA_CACHE_DIR=cache_directory
            )
        print_row(
            f"The very first {label} on a machine, whole process", format_duration(seconds), ""
        )
    for label, arguments in [
        ("Fit, 1,000,000 rows × 10 columns, K = 5, full", ("fit", 1_000_000, 10, 5)),
        ("Posterior, 100,000 rows × 7 columns, K = 4, full", ("sample", 100_000)),
    ]:
        seconds, _, memory = run_in_subprocess(time_function, *arguments)
        print_row(label, format_duration(seconds), f"{memory:.2f} GB")

    print_header("Work", "One core", "Two cores", "Ratio")
    for label, arguments in [
        ("Fit, n = 5,146", ("fit", 5146, 7, 4, 5)),
        ("Fit, 1,000,000 rows × 10 columns", ("fit", 1_000_000, 10, 5)),
        ("Posterior, n = 5,146", ("sample", 5146, 7, 4, 2)),
        ("Search, n = 5,146", ("search", 5146)),
    ]:
        one_core_seconds, two_core_seconds = (
            run_in_subprocess(time_function, *arguments, cores=cores)[0] for cores in (1, 2)
        )
        print_row(
            label,
            format_duration(one_core_seconds),
            format_duration(two_core_seconds),
            f"{one_core_seconds / two_core_seconds:.2f}×",
        )
