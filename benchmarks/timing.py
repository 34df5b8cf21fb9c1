"""Timing, measurement in a subprocess, and Markdown table output."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def time_call(function, repeats=1):
    """Return the minimum time over ``repeats`` calls, in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def run_in_subprocess(function, *arguments, cores=None, **environment):
    """Call a module-level function in a new interpreter, with affinity to ``cores`` cores.

    Returns its result, the whole process's wall time in seconds, and its peak memory in GB.
    """
    code = (
        "import json, os, warnings\n"
        f"if {cores}: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])\n"
        "warnings.simplefilter('ignore')\n"
        f"from {function.__module__} import {function.__name__} as measure\n"
        f"result = measure(*{arguments!r})\n"
        "peak = open('/proc/self/status').read().split('VmHWM:')[1].split()[0]\n"
        "print(json.dumps([result, int(peak) / 2**20]))"
    )
    options = {"cwd": ROOT, "env": os.environ | environment, "stdout": subprocess.PIPE}
    seconds, process = time_call(
        lambda: subprocess.run([sys.executable, "-c", code], check=True, **options)
    )
    result, memory = json.loads(process.stdout.splitlines()[-1])
    return result, seconds, memory


def format_duration(seconds):
    unit, unit_seconds = (
        ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    )
    return f"{float(f'{seconds / unit_seconds:.3g}'):g} {unit}"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))
