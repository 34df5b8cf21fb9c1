"""Run a study's replicates locally or on a Dask cluster, and cache the completed ones."""

import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

import mnarpp as mp
from mnarpp.parallel import WorkerPool


def create_rng(*task):
    """Return a generator seeded by ``task`` only, independent of scheduling and other tasks."""
    return np.random.default_rng(zlib.crc32(repr(task).encode()))


def _collect_records(replicate, task):
    # Thousands of fits would repeat each warning; studies that count problems read the result.
    warnings.simplefilter("ignore", mp.MnarppWarning)
    return pd.DataFrame(replicate(*task))


class Runner:
    """Calls ``replicate(*task)`` for each task and concatenates the returned records."""

    def __init__(self, executor=None, cache=None):
        self.executor, self.cache = executor, cache

    def __call__(self, replicate, tasks):
        tasks = list(tasks)
        paths = {task: self._create_cache_path(replicate, task) for task in tasks if self.cache}
        completed = {task: pd.read_parquet(path) for task, path in paths.items() if path.exists()}
        pending = [task for task in tasks if task not in completed]
        with WorkerPool(replicate, self.executor) as workers:
            for index, records in workers.iterate_results(_collect_records, pending):
                completed[pending[index]] = records
                if self.cache:
                    records.to_parquet(paths[pending[index]])
        return pd.concat([completed[task] for task in tasks], ignore_index=True)

    def _create_cache_path(self, replicate, task):
        directory = Path(self.cache, f"{replicate.__module__.split('.')[-1]}.{replicate.__name__}")
        directory.mkdir(parents=True, exist_ok=True)
        return directory / f"{'_'.join(map(str, task))}.parquet"
