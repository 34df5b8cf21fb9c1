"""Large tables are prepared on threads, with the same result."""

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp
from mnarpp import parallel
from mnarpp.data.subsampling import sort_rows_by_content
from mnarpp.data.table import prepare_new_rows, prepare_table
from mnarpp.model.row_blocks import create_blocked_table
from mnarpp.model.space import ParameterSpace
from tests.support.model_point import MIXED_KINDS, create_mixed_table


@pytest.fixture
def set_cores(monkeypatch):
    monkeypatch.setattr(parallel, "_MIN_THREADED_ROWS", 1)
    return lambda n: monkeypatch.setattr(parallel, "count_available_cores", lambda: n)


def test_threads_give_the_same_schema_and_blocks(set_cores):
    def prepare_blocks(cores):
        set_cores(cores)
        table = prepare_table(create_mixed_table(1500), MIXED_KINDS)
        blocked = create_blocked_table(ParameterSpace(mp.Mixture(2), table.schema), table, False)
        return table.schema, table.values, tuple(blocked.blocks)

    np.testing.assert_equal(prepare_blocks(3), prepare_blocks(1))


def test_threads_report_the_first_invalid_column(set_cores):
    set_cores(3)
    frame = create_mixed_table()
    with pytest.raises(mp.InputError, match="'pressure' has infinite values"):
        prepare_new_rows(frame.assign(pressure=np.inf, height=np.inf), prepare_table(frame))


def test_statistics_of_a_long_column_match_numpy():
    cells = np.random.default_rng(0).lognormal(size=25_001)
    [column] = prepare_table(cells[:, None]).schema.columns
    expected = cells.mean(), cells.std(), np.median(cells)
    assert (column.centre, column.scale, column.median) == pytest.approx(expected, rel=1e-12)
    assert column.resolution == np.sort(np.diff(np.sort(cells)))[2500]


def test_content_order_is_stable():
    table = prepare_table(pd.DataFrame({"level": list("babbca")}))
    assert sort_rows_by_content(table).tolist() == [4, 1, 5, 0, 2, 3]
