"""Results round-trip through files for any table, and invalid files raise InputError."""

import dataclasses
import datetime as dt
import enum
import json
import pickle
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from pandas.testing import assert_index_equal

import mnarpp as mp
from mnarpp.io.atomic import write_atomically
from mnarpp.io.storage import records
from mnarpp.io.storage.frames import FrameReader, FrameWriter
from mnarpp.io.storage.values import read_value, write_value
from mnarpp.spec.structure import BASIC
from tests.support.assertions import assert_same
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.exceptions.MnarppWarning")

N_ROWS = 120
FIT_OPTIONS = {"n_starts": 2, "seed": 0, "progress": False}
SAMPLE_OPTIONS = {"draws": 30, "tune": 30, "chains": 2, "seed": 0, "progress": False}
SPEC = mp.Mixture(2, kinds=CLINIC_KINDS)
SPECIAL_NAMES = ["<script>", "$x_1$", "a/b", "=1+1"]


def assert_round_trip(result, directory):
    loaded = mp.load(result.save(directory / "result.nc"))
    assert_same(result, loaded)
    assert repr(loaded.summary()) == repr(result.summary())
    if not isinstance(result, mp.Comparison):
        new = result.table.frame.iloc[::-3]
        assert_same(result.membership, loaded.membership)
        assert_same(result.predict_proba(new), loaded.predict_proba(new))
    if hasattr(result, "impute"):
        assert_same(result.impute(), loaded.impute())
        assert_same(result.impute(2), loaded.impute(2))
    return loaded


@pytest.fixture(scope="module")
def table():
    return simulate_clinic(N_ROWS)[0]


@pytest.fixture(scope="module")
def fit(table):
    return mp.fit(SPEC, table, **FIT_OPTIONS)


@pytest.fixture(scope="module")
def posterior(fit):
    return mp.sample(fit, **SAMPLE_OPTIONS)


VALUES = [
    *(None, True, 1, 1.0, "1", -0.0, 10**30, float("nan"), float("-inf"), 1 + 2j, b"\x00\xff"),
    *("", "\x00\ud800é", *SPECIAL_NAMES, (1, ("a", None)), [1], {1: "a"}, frozenset([2])),
    *(pd.NA, pd.NaT, np.int8(3), np.float32(0.1), np.float64(0.1), np.True_, np.str_("")),
    *(np.datetime64("2020-01"), Decimal("1.10"), Fraction(1, 3), UUID(int=7)),
    *(dt.date(2020, 2, 29), dt.time(1, 2), dt.timedelta(-1, 2, 3), dt.datetime(2020, 1, 1, 5)),
    dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    pd.Timestamp("2020-07-01 00:00:00.000000001", tz="Europe/Paris"),
    *(pd.Timedelta(5, "ns"), pd.Period("2020Q2"), pd.Interval(0, 1.5, "left")),
]


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_value_round_trip_preserves_type(value):
    actual = read_value(json.loads(json.dumps(write_value(value), allow_nan=False)))
    assert (type(actual), repr(actual)) == (type(value), repr(value))


CELLS = [
    *(pd.Series([1, 0, 1], dtype=t) for t in ("u1", "i8", "f4", "bool", "c16", "M8[s]", "m8[ns]")),
    *(pd.Series([1, None, 0], dtype=t) for t in ("UInt8", "Int64", "Float32", "boolean")),
    *(pd.Series([1, None, 0], dtype=t) for t in ("int16[pyarrow]", "double[pyarrow]", "Sparse")),
    *(
        pd.Series(["a", None, ""], dtype=t)
        for t in ("str", "string", "string[python]", object, pd.ArrowDtype(pa.string()))
    ),
    pd.Series([2**63 - 1, None, 0], dtype="Int64"),
    pd.Series([1, 1.0, True], dtype=object),
    pd.Series([(1, 2), (3, 4), (5, 6)]),
    pd.Series([dt.datetime(2020, 1, 1)] * 3, dtype=object),
    pd.Series(pd.Categorical(["b", None, 1], ["unused", "b", 1], ordered=True)),
    pd.Series(pd.Categorical(["b", "a", "b"], pd.Index(["b", "a"], dtype=object))),
    pd.Series(pd.Categorical([None] * 3)),
    pd.Series(pd.cut([1, 5, np.nan], [0, 2, 9])),
    pd.Series(pd.interval_range(0, 3)),
    pd.Series(pd.PeriodIndex(["2020-01", None, "2021-03"], freq="M")),
    pd.Series(pd.to_datetime(["2020-01-01", None, "2020-07-01"]).tz_localize("Europe/Paris")),
    pd.Series(pd.arrays.ArrowExtensionArray(pa.array(["a", None, "a"]).dictionary_encode())),
]
INDEXES = [
    pd.RangeIndex(9, 0, -3, name=("a", 1)),
    pd.date_range("2020-01-31", periods=3, freq="ME", tz="UTC"),
    pd.timedelta_range("1D", periods=3),
    pd.MultiIndex.from_tuples([("a", 1), ("a", None), (2, 1)], names=["x", None]),
    *(pd.Index(cells, cells.dtype, tupleize_cols=False) for cells in CELLS),
]


def round_trip_frame(frame):
    writer = FrameWriter()
    record = json.loads(json.dumps(writer.write_frame(frame), allow_nan=False))
    return FrameReader(np.frombuffer(writer.data, np.uint8)).read_frame(record)


@pytest.mark.parametrize("cells", CELLS, ids=lambda cells: str(cells.dtype))
def test_column_round_trip_preserves_dtype_and_cells(cells):
    actual = round_trip_frame(cells.to_frame())
    assert_same(cells.to_frame(), actual)
    assert list(map(repr, actual[0])) == list(map(repr, cells))


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(index.dtype))
def test_index_round_trips_on_both_axes(index):
    actual = round_trip_frame(pd.DataFrame(np.eye(3), index, index))
    for axis in actual.axes:
        assert_index_equal(axis, index, exact=True)
        assert getattr(axis, "freq", None) == getattr(index, "freq", None)


def create_unusual_table(table):
    frame = table.assign(
        visits=table["visits"].astype("Int16"),
        pressure=table["pressure"].astype("double[pyarrow]"),
        stage=table["stage"].astype(object).map({"I": 1, "II": "1", "III": (2, "b")}),
        ward=pd.Categorical(
            np.resize([*SPECIAL_NAMES, None, "\x00"], N_ROWS), ["unused", "\x00", *SPECIAL_NAMES]
        ),
        censored=np.maximum(table["age"] - 55, 0),
        empty=np.nan,
    )
    frame.columns = pd.Index([*SPECIAL_NAMES, 1, "1", ("a", 2), 2.5, ""], tupleize_cols=False)
    frame.index = pd.MultiIndex.from_arrays(
        [np.resize(SPECIAL_NAMES, N_ROWS), np.arange(N_ROWS) // 8]
    )
    return frame


@pytest.mark.slow
def test_unusual_names_levels_and_index_round_trip_in_every_result_type(table, tmp_path):
    kinds = {"a/b": "lognormal", "=1+1": "count", 1: "categorical"}
    spec = mp.Mixture(2, kinds=kinds, ignorable=[1, "$x_1$"])
    fit = mp.fit(spec, create_unusual_table(table), **FIT_OPTIONS)
    assert_round_trip(fit, tmp_path)
    assert_round_trip(
        mp.fit_semiparametric(create_unusual_table(table), 2, kinds=kinds, **FIT_OPTIONS), tmp_path
    )
    assert_round_trip(mp.sample(fit, **SAMPLE_OPTIONS), tmp_path)
    draws = xr.load_datatree(tmp_path / "result.nc")["posterior"]
    assert draws["continuous"].to_numpy().tolist() == SPECIAL_NAMES[:3]
    assert {f"('a', 2)={level}" for level in SPECIAL_NAMES} <= set(draws["level"].to_numpy())


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        (mp.Mixture(1, "MCAR", covariance="spherical"), {"method": "ml"}),
        (mp.Mixture(2, "MNARyz", link="logit", covariance="diag"), {}),
        (mp.Mixture(2, mp.Mechanism("column", {"marker": -0.5}), priors=mp.Priors(2)), {}),
        (mp.Mixture(2, covariates=["age"]), {"sample_weight": np.arange(N_ROWS) % 3}),
        (mp.Mixture(2), {"survey_weight": "age"}),
    ],
)
def test_fit_round_trips(table, spec, options, tmp_path):
    fit = mp.fit(spec, table, **options, **FIT_OPTIONS)
    assert assert_round_trip(fit, tmp_path).icl == fit.icl


def test_fit_of_array_or_multiindex_columns_round_trips(table, tmp_path):
    numbers = table[["age", "pressure"]]
    assert_round_trip(mp.fit(mp.Mixture(2), numbers.to_numpy(), **FIT_OPTIONS), tmp_path)
    header = pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])
    assert_round_trip(
        mp.fit(mp.Mixture(2), numbers.set_axis(header, axis=1), **FIT_OPTIONS), tmp_path
    )


def test_semiparametric_evidence_and_bootstrap_round_trip(table, tmp_path):
    semiparametric = mp.fit_semiparametric(table, [1, 2], n_bootstrap=3, **FIT_OPTIONS)
    assert_same(semiparametric.densities, assert_round_trip(semiparametric, tmp_path).densities)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_reads_saved_posterior(posterior, tmp_path):
    loaded = assert_round_trip(posterior, tmp_path)
    assert loaded.waic().elpd == posterior.waic().elpd
    with az.from_netcdf(tmp_path / "result.nc") as tree:
        terms = tree["log_likelihood"]["table"], posterior.idata["log_likelihood"]["table"]
        xr.testing.assert_allclose(*terms, rtol=0, atol=records.LOG_LIKELIHOOD_STEP / 2)
        for group in ("posterior", "sample_stats"):
            for name, array in posterior.idata[group].data_vars.items():
                if array.dtype != object:
                    xr.testing.assert_equal(tree[group][name], array)
        means = az.summary(tree, var_names=["weights"], round_to="none")["mean"]
        np.testing.assert_allclose(means, posterior.params["weights"])
        assert az.loo(tree).elpd == pytest.approx(loaded.loo().elpd, abs=0.5)


def test_repeated_draws_are_compressed_without_loss(posterior, tmp_path):
    arrays = {name: array.repeat(40, axis=1) for name, array in posterior.arrays.items()}
    repeated = replace(posterior, arrays=arrays, sample_stats=xr.Dataset())
    loaded = mp.load(repeated.save(tmp_path / "result.nc"))
    np.testing.assert_equal(loaded.arrays, arrays)
    assert (tmp_path / "result.nc").stat().st_size < repeated.idata.nbytes / 4


def test_large_log_likelihood_is_omitted_and_recomputed(posterior, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_LOG_LIKELIHOOD_TERMS", 2 * 30 * N_ROWS - 1)
    loaded = assert_round_trip(posterior, tmp_path)
    assert "log_likelihood" not in xr.load_datatree(tmp_path / "result.nc")
    xr.testing.assert_equal(loaded.idata["log_likelihood"], posterior.idata["log_likelihood"])


@pytest.mark.slow
def test_sampled_missing_values_round_trip(fit, tmp_path):
    loaded = assert_round_trip(mp.sample(fit, missing="nodes", **SAMPLE_OPTIONS), tmp_path)
    assert "missing_values" in loaded.idata["posterior"]
    assert "missing_values" in xr.load_datatree(tmp_path / "result.nc")["posterior"]


def test_custom_variables_and_row_mixing_weights_round_trip(posterior, tmp_path):
    rng, dims = np.random.default_rng(0), ("chain", "draw")
    sites = pd.MultiIndex.from_tuples([("a", 1), ("b", 1)], names=["town", "floor"])
    extras = xr.Dataset(
        {
            "a/b": ((*dims, "x/y"), rng.normal(size=(2, 30, 3))),
            "a_b": ((*dims, "site"), rng.normal(size=(2, 30, 2)) > 0),
            "trend": ((*dims, "day"), rng.integers(9, size=(2, 30, 2))),
        },
        {"x/y": pd.Index([1, "1", None]), "day": pd.date_range("2020", periods=2)},
    ).assign_coords(xr.Coordinates.from_pandas_multiindex(sites, "site"))
    arrays = posterior.arrays | {"row_weights": rng.dirichlet([1, 1], (2, 30, N_ROWS)).mT}
    diagnostics = dataclasses.replace(posterior.diagnostics, bfmi=np.nan)
    changes = {"extras": extras, "sample_stats": xr.Dataset(), "diagnostics": diagnostics}
    custom = dataclasses.replace(posterior, arrays=arrays, fit=None, **changes)
    assert_round_trip(custom, tmp_path)
    assert {"a_b", "a_b_", "trend"} <= set(xr.load_datatree(tmp_path / "result.nc")["posterior"])


def read_stored_record(path):
    with h5py.File(path) as file:
        return json.loads(file["mnarpp/record"][()].tobytes())


def test_search_result_stores_table_once(table, tmp_path):
    comparison = mp.search(
        table, [1, 2, 100], mechanisms=["MCAR", "MNARz"], covariances="diag", **FIT_OPTIONS
    )
    loaded = assert_round_trip(comparison, tmp_path)
    assert loaded.best.spec == comparison.best.spec
    assert len({id(fit.table) for fit in loaded.results.values()}) == 1
    assert len(read_stored_record(tmp_path / "result.nc")["frames"]) == 1


def test_comparison_preserves_schema_of_each_result(table, fit, posterior, tmp_path):
    kinds = CLINIC_KINDS | {"visits": "negative_binomial"}
    other = mp.fit(mp.Mixture(2, "MCAR", kinds=kinds), table, **FIT_OPTIONS)
    assert_round_trip(mp.compare({("a/b", 1): fit, 2: other, "=1+1": posterior}), tmp_path)
    record = read_stored_record(tmp_path / "result.nc")
    assert (len(record["frames"]), len(record["tables"])) == (1, 2)

    sampled = mp.sample(other, **SAMPLE_OPTIONS)
    ranking = mp.compare({"a": posterior, "b": sampled})
    recomputed = mp.compare({"a": assert_round_trip(ranking, tmp_path)["a"], "b": sampled})
    assert_same(ranking.table, recomputed.table)


def test_invalid_files_raise_input_error(posterior, tmp_path):
    path = posterior.save(tmp_path / "result.nc")
    original = path.read_bytes()
    with h5py.File(path) as file:
        offsets = [
            file[v].id.get_chunk_info(0).byte_offset for v in ("posterior/means", "mnarpp/data")
        ]
    flipped = [
        original[: offset + 9] + bytes([original[offset + 9] ^ 1]) + original[offset + 10 :]
        for offset in offsets
    ]
    for content in [original[:100], original[: len(original) // 2], original[:-1], *flipped]:
        path.write_bytes(content)
        with pytest.raises(mp.InputError, match="damaged or truncated"):
            mp.load(path)

    foreign = bytes(xr.Dataset({"x": ("x", [1])}).to_netcdf(engine="h5netcdf"))
    for content in [b"", b"a,b\n1,2\n", pickle.dumps({}), foreign]:
        path.write_bytes(content)
        with pytest.raises(mp.InputError, match="not a result saved by mnarpp"):
            mp.load(path)

    path.write_bytes(original)
    with h5py.File(path, "r+") as file:
        file.attrs["mnarpp_format"] = 99
    with pytest.raises(mp.InputError, match=r"format 99.*Upgrade"):
        mp.load(path)
    with pytest.raises(mp.InputError, match="no file"):
        mp.load(tmp_path)


@pytest.mark.parametrize(
    "change", [{"seed": {"os.getcwd": None}}, {"type": "Path"}, {"arrays": {}}, {"table": 5}]
)
def test_modified_record_is_rejected(fit, change, tmp_path):
    path = fit.save(tmp_path / "result.nc")
    record = read_stored_record(path)
    record["result"] |= change
    with h5py.File(path, "r+") as file:
        del file["mnarpp/record"]
        file["mnarpp/record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)
    with pytest.raises(mp.InputError, match="damaged"):
        mp.load(path)


def test_failed_save_preserves_existing_file(table, fit, tmp_path):
    path = fit.save(tmp_path / "result.nc")
    before, side = path.read_bytes(), enum.Enum("Side", "LEFT RIGHT")
    unsupported = mp.fit(
        SPEC, table.assign(side=[side.LEFT, side.RIGHT] * (N_ROWS // 2)), **FIT_OPTIONS
    )
    with pytest.raises(mp.InputError, match="not Side objects"):
        unsupported.save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(mp.InputError, match="no directory"):
        fit.save(tmp_path / "absent" / "result.nc")
    with pytest.raises(mp.InputError, match="save takes"):
        mp.save(path, fit)


def test_atomic_write_preserves_permissions_and_symlinks(tmp_path):
    target, link = tmp_path / "private.txt", tmp_path / "link.txt"
    target.touch(0o600)
    link.symlink_to(target)
    write_atomically({link: b"new"})
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


FIXTURES = Path(__file__).parents[1] / "fixtures"
V3_STRUCTURE = mp.Structure(transforms=["a", "b"], heavy_tails=True, borrowing=None)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("fit", mp.Fit),
        ("posterior", mp.Posterior),
        ("semiparametric", mp.SemiparametricFit),
        ("comparison", mp.Comparison),
    ],
)
def test_format_1_file_loads(name, kind, tmp_path):
    saved = mp.load(FIXTURES / f"{name}-v1.nc")
    assert type(saved) is kind
    result = saved.best if kind is mp.Comparison else saved
    assert list(result.kinds) == ["age", 7, "marker", "visits", "stage", "smoker", "side"]
    assert result.labels.iloc[:3].tolist() == [0, 1, 1]
    assert_round_trip(saved, tmp_path)


@pytest.mark.parametrize("name", ["fit", "posterior", "semiparametric", "comparison"])
def test_format_2_file_loads(name, tmp_path):
    saved = mp.load(FIXTURES / f"{name}-v2.nc")
    if name != "semiparametric":
        result = saved.best if name == "comparison" else saved
        assert result.spec.structure == "auto"
        assert result.structure == BASIC.replace_edges([("c", "b", False)])
    assert_round_trip(saved, tmp_path)


@pytest.mark.parametrize("name", ["fit", "posterior", "semiparametric", "comparison"])
def test_format_3_file_loads(name, tmp_path):
    saved = mp.load(FIXTURES / f"{name}-v3.nc")
    if name != "semiparametric":
        result = saved.best if name == "comparison" else saved
        assert result.structure.transforms == ("a", "b")
        assert result.structure.heavy_tails
        assert result.spec.resolved_mechanism.self_masked == ("c",)
        assert result.outliers["value"].tolist() == [1e6, -999, -999, -999]
    assert_round_trip(saved, tmp_path)


@pytest.mark.parametrize("name", ["fit", "posterior", "semiparametric", "comparison"])
def test_format_4_file_loads(name, tmp_path):
    saved = mp.load(FIXTURES / f"{name}-v4.nc")
    result = saved.best if name == "comparison" else saved
    assert result.redundant == {"a_kg": ("a",)}
    assert result.table.schema.column_labels == (("a", "First"),)
    if name != "semiparametric":
        assert result.structure.borrowing == ("d",)
    if name == "fit":
        assert len(np.unique(result.table.sampling_units, axis=0)) == 10
        assert len(result.starts) == result.n_starts
        terms = result.parameter_draws.compute_log_likelihood(result.table)
        assert terms.sum() == pytest.approx(result.log_likelihood)
    assert_round_trip(saved, tmp_path)


@pytest.mark.parametrize(("version", "structure"), [(1, "basic"), (2, "auto"), (3, V3_STRUCTURE)])
def test_saved_parameters_reproduce_stored_log_likelihood(version, structure):
    fit = mp.load(FIXTURES / f"fit-v{version}.nc")
    assert fit.spec.structure == structure
    schema = fit.table.schema
    assert schema.relations == schema.units == schema.column_labels == ()
    assert fit.parameter_draws.compute_log_likelihood(fit.table).sum() == pytest.approx(
        fit.log_likelihood
    )


@pytest.mark.parametrize("method", ["save", "report"])
@pytest.mark.slow
def test_full_disk_raises_one_error_and_preserves_result_and_existing_file(method, tmp_path):
    (tmp_path / "output").write_text("earlier")
    script = f"""
import gc, resource, mnarpp as mp
fit = mp.load({str(FIXTURES / "fit-v1.nc")!r})
fit.{method}("before")
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
try:
    fit.{method}("output")
except OSError as error:
    print(error.filename, error.strerror)
gc.collect()
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
fit.{method}("after")
"""
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0
    assert "Traceback" not in process.stderr
    assert process.stdout == f"{tmp_path / 'output'} File too large\n"
    assert (tmp_path / "output").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["after", "before", "output"]
