"""What the many fits to one table share, computed once for as long as the table exists."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mnarpp.data.features import create_feature_matrix
from mnarpp.data.subsampling import sample_stratified_rows
from mnarpp.data.table import EncodedTable


def cache_by_table[T](
    max_entries: int, max_rows: float = math.inf
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Keep a function's most recently used results for each table of up to ``max_rows``.

    The function takes a table and hashable arguments. Its result must not hold the table.
    """

    def decorate_function(function: Callable[..., T]) -> Callable[..., T]:
        results: WeakKeyDictionary[EncodedTable, dict[Any, T]] = WeakKeyDictionary()

        @wraps(function)
        def get_result(table: EncodedTable, *arguments: Any) -> T:
            own = results.setdefault(table, {}) if table.n_rows <= max_rows else {}
            # Threads that race here only compute a result twice.
            if (result := own.get(arguments)) is None:
                result = function(table, *arguments)
            own.pop(arguments, None)
            own[arguments] = result
            for key in list(own)[:-max_entries]:
                own.pop(key, None)
            return result

        return get_result

    return decorate_function


get_feature_matrix = cache_by_table(1)(create_feature_matrix)


@cache_by_table(16)
def get_row_sample(table: EncodedTable, n_rows: int, seed: int) -> EncodedTable:
    return sample_stratified_rows(table, n_rows, np.random.default_rng(seed))
