import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count
from multiprocessing import get_context

import arviz as az
import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import mnarpp as mp
from mnarpp.model_selection import grid_search
from mnarpp.model_selection.grid_search import _contains_model
from mnarpp.parallel import WorkerPool
from mnarpp.spec.structure import BASIC
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic, simulate_hospital

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
SMALL_TABLE = simulate_hospital(600, d=4, n_clusters=3).values


@pytest.mark.slow
def test_search_selects_true_model_and_retains_every_fit():
    comparison = mp.search(simulate_hospital(2000).values, range(3, 6), n_starts=8, seed=0)
    assert comparison.best.spec == mp.Mixture(4, "MNARz", covariance="tied")
    assert len(comparison.table) == len(comparison.results) == 45
    assert comparison.table["icl"].is_monotonic_increasing
    assert [comparison[name].bic for name in comparison.table.index] == comparison.table[
        "bic"
    ].tolist()
    assert comparison.best.membership.shape == (2000, 4)
    assert not comparison.notes
    assert "lower is better" in repr(comparison)
    assert "cannot prove" in repr(comparison)


@pytest.mark.parametrize("rates", [0.08, np.linspace(0.01, 0.2, 7)])
def test_search_selects_mcar_for_mcar_data(rates):
    complete = simulate_hospital(2000).complete
    values = np.where(np.random.default_rng(0).random(complete.shape) < rates, np.nan, complete)
    comparison = mp.search(values, 4, covariances="full", n_starts=8, seed=0)
    assert comparison.best.spec.mechanism == ("MCAR" if np.ndim(rates) else "MCAR-uniform")


def test_jointly_missing_columns_do_not_add_cluster():
    table = pd.DataFrame(simulate_hospital(600, d=4, n_clusters=2).complete, columns=list("abcd"))
    table.loc[np.arange(600) % 4 == 3, ["b", "c", "d"]] = np.nan
    table.loc[:5, "b"] = np.nan
    options = {"covariances": "full", "n_starts": 8, "seed": 0}
    comparison = mp.search(table, range(1, 4), **options)
    assert comparison.best.spec.n_clusters == 2
    assert comparison.best.spec.mechanism.startswith("MCAR")
    assert mp.explain_missingness(comparison.best).blocks == [("b", "c", "d")]
    assert mp.search(table, range(1, 4), safeguards=False, **options).best.spec.n_clusters == 3


def test_mar_missingness_does_not_add_cluster():
    rng, table = np.random.default_rng(1), pd.DataFrame(simulate_hospital(800, 3, 2).complete)
    table["age"] = rng.normal(50, 10, 800)
    table[[1, 2]] = table[[1, 2]].mask(rng.normal(60, 7, (800, 2)) < table[["age"]].to_numpy())
    options = {"covariances": "full", "n_starts": 8, "seed": 0}
    comparison, basic = (
        mp.search(table, range(1, 5), structure=name, **options) for name in ("auto", "basic")
    )
    assert basic.best.spec.n_clusters > comparison.best.spec.n_clusters == 2
    assert comparison.best.structure == BASIC.replace_edges([(1, "age", True), (2, "age", True)])


def test_predictors_that_are_proxies_do_not_replace_overlapping_clusters():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1000)
    values = rng.normal(size=(1000, 8)) + np.outer(labels, [0, 1.5, 1.5, 0, 1.5, 0, 1.5, 0])
    is_skipped = rng.random((1000, 4)) < np.outer(np.where(labels, 0.5, 0.05), [0, 1, 1, 1])
    values[is_skipped.repeat(2, axis=1)] = np.nan
    best = mp.search(values, [1, 2], covariances="full", n_starts=4, seed=0).best
    assert best.spec.n_clusters == 2
    assert mp.explain_missingness(best).blocks == [(2, 3), (4, 5), (6, 7)]


def test_missingness_at_random_does_not_split_one_cluster():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1000, 4))
    values[:, 1:][rng.normal(size=(1000, 3)) < values[:, :1] - 1] = np.nan
    assert mp.search(values, range(1, 4), n_starts=4, seed=0).best.spec.n_clusters == 1


def test_mnarz_is_selected_when_complete_column_predicts_cluster():
    comparison = mp.search(simulate_clinic(1000)[0], 2, kinds=CLINIC_KINDS, n_starts=4, seed=0)
    assert not comparison.best.structure.mask_edges
    assert comparison.best.spec.mechanism == "MNARz"


@pytest.mark.slow
def test_log_likelihood_is_monotonic_over_nested_models_with_one_start():
    comparison = mp.search(
        SMALL_TABLE[:150],
        range(1, 5),
        covariances="all",
        mechanisms=["MCAR", "MNARz", "MNARzj", "MNARyz"],
        method="ml",
        n_starts=1,
        structure="basic",
        seed=0,
    )
    fits = [fit for fit in comparison.results.values() if not fit.collapsed]
    for outer in fits:
        for inner in (fit for fit in fits if _contains_model(outer.spec, fit.spec)):
            assert outer.log_likelihood >= inner.log_likelihood - 1e-3, (outer.spec, inner.spec)


@pytest.mark.parametrize(
    ("columns", "n_clusters", "expected"),
    [
        (["age", "pressure", "marker"], 1, 2 * 2),
        (["age", "pressure"], 2, 2 * 3),
        (["pressure", "stage", "smoker"], 2, 5 * 2),
        (["age"], 2, 2),
    ],
)
def test_equivalent_candidates_are_fitted_once(columns, n_clusters, expected):
    assert (
        len(mp.search(simulate_clinic(100)[0][columns], n_clusters, n_starts=2, seed=0).table)
        == expected
    )


def test_failed_candidate_and_range_boundary_are_reported():
    table = simulate_clinic()[0][["age", "stage", "smoker"]]
    comparison = mp.search(table, [1, 2], mechanisms=["MNARz", "MNARy"], criterion="bic", seed=0)
    assert comparison.table["problem"].str.contains("not identifiable").tolist()[-2:] == [
        True,
        True,
    ]
    assert comparison.best.spec.n_clusters == 2
    assert "edge of the range" in comparison.notes[0]


def test_collapsed_candidate_is_ranked_last():
    table = pd.DataFrame(SMALL_TABLE[:, :2], columns=["a", "b"]).dropna().eval("total = a + b")
    comparison = mp.search(table, 2, kinds={"total": "continuous"}, method="ml", n_starts=2, seed=0)
    assert comparison.best.spec.covariance == "diag"
    assert "collapsed" in comparison.table["problem"].iloc[-1]


def test_keyboard_interrupt_retains_finished_fits(monkeypatch):
    iterate_results, counter = WorkerPool.iterate_results, count()

    def interrupt_at_fourth_result(self, function, tasks):
        for outcome in iterate_results(self, function, tasks):
            if function.__name__ == "fit_candidate" and next(counter) == 3:
                raise KeyboardInterrupt
            yield outcome

    monkeypatch.setattr(WorkerPool, "iterate_results", interrupt_at_fourth_result)
    with pytest.warns(mp.MnarppWarning, match="Interrupted with 3 of"):
        comparison = mp.search(SMALL_TABLE, [2, 3], n_starts=2, seed=0)
    assert len(comparison.results) == 3
    assert comparison.table["problem"].str.contains("interrupted").sum() == 27
    assert comparison.best.converged


def run_search(executor):
    return mp.search(SMALL_TABLE, range(1, 5), n_starts=6, executor=executor, seed=0)


@pytest.fixture(scope="module")
def local_result():
    return run_search(None)


@pytest.mark.slow
def test_results_do_not_depend_on_the_executor(local_result):
    with (
        ThreadPoolExecutor(1) as threads,
        ProcessPoolExecutor(1, get_context("spawn")) as processes,
    ):
        for executor in (threads, processes):
            pd.testing.assert_frame_equal(
                run_search(executor).table, local_result.table, check_exact=True
            )


@pytest.mark.slow
@pytest.mark.long
def test_dask_result_matches_local_result_after_worker_is_killed(local_result):
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        pd.testing.assert_frame_equal(
            run_search(client).table, local_result.table, check_exact=True
        )
        slopes = [
            mp.sensitivity(local_result.best, slopes=[1], executor=e, seed=0).table
            for e in (client, None)
        ]
        pd.testing.assert_frame_equal(*slopes, check_exact=True)

        worker, killed = next(iter(cluster.workers.values())), []

        def kill_worker_when_busy():
            for _ in range(3000):
                if len(client.processing().get(worker.worker_address, ())) > 1:
                    killed.append(worker.pid)
                    return psutil.Process(worker.pid).kill()
                time.sleep(0.01)
            return None

        killer = threading.Thread(target=kill_worker_when_busy)
        killer.start()
        recovered = run_search(client)
        killer.join()
        assert killed
        pd.testing.assert_frame_equal(recovered.table, local_result.table, check_exact=True)
        assert recovered.best.params.identical(local_result.best.params)


@pytest.mark.parametrize("unit", [1, 1e-90])
@pytest.mark.slow
def test_posterior_comparison_gives_standard_errors_and_weights_in_any_units(unit):
    """At 1e-90 the row terms are large enough to overflow plain stacking."""
    values = simulate_hospital(300, d=5, n_clusters=2).values * unit
    results = {
        m: mp.sample(mp.Mixture(2, m, covariance="diag"), values, draws=250, seed=0)
        for m in ("MCAR", "MNARz")
    }
    for criterion in ("waic", "loo"):
        comparison = mp.compare(results, criterion=criterion)
        best, other = (getattr(results[name], criterion)() for name in ("MNARz", "MCAR"))
        differences = (other.elpd_i - best.elpd_i).values
        assert comparison.best is results["MNARz"]
        assert comparison.table[criterion].tolist() == [best.elpd, other.elpd]
        assert comparison.table.loc["MCAR", "difference"] == pytest.approx(differences.sum())
        assert comparison.table.loc["MCAR", "difference_se"] == pytest.approx(
            differences.std() * 300**0.5, rel=0.01
        )
        assert comparison.table.loc["MNARz", "weight"] > 0.85
        assert comparison.table.loc["MCAR", "bic"] == results["MCAR"].fit.bic
        assert "higher is better" in repr(comparison)
    assert isinstance(best, az.ELPDData)


def test_compare_rejects_incomparable_results_with_reason():
    table, spec = simulate_clinic(120)[0], mp.Mixture(2, kinds=CLINIC_KINDS)

    def fit_mixture(data, spec=spec, **options):
        return mp.fit(spec, data, n_starts=2, seed=0, **options)

    others = {
        "120 and 100 rows": fit_mixture(table[:100]),
        "only one of them clusters on 'stage'": fit_mixture(table.drop(columns="stage")),
        "'marker' is lognormal in one and binned": fit_mixture(
            table, mp.Mixture(2, kinds={"visits": "count", "marker": "binned"})
        ),
        "values, units or row order of column 'age'": fit_mixture(
            table.assign(age=12 * table["age"])
        ),
        "different weights": fit_mixture(table, sample_weight=np.arange(120)),
        "semiparametric.*not a likelihood": mp.fit_semiparametric(table, 2, n_starts=2, seed=0),
    }
    for reason, other in others.items():
        with pytest.raises(mp.InputError, match=reason):
            mp.compare([fit_mixture(table), other])
    pair = [fit_mixture(table), fit_mixture(table.iloc[:, ::-1], mp.Mixture(1, kinds=CLINIC_KINDS))]
    with pytest.raises(mp.InputError, match="WAIC needs posterior draws"):
        mp.compare(pair, criterion="waic")
    assert mp.compare(pair).table["icl"].tolist() == sorted(fit.icl for fit in pair)


def fit_or_kill_worker(context, task):
    """Runs in a worker process, where the module's own function is not patched."""
    if (task[0].n_clusters, task[0].mechanism) == (2, "MCAR"):
        os._exit(1)
    return grid_search.fit_candidate(context, task)


def search_with_crashing_candidate(executor, monkeypatch):
    monkeypatch.setattr(grid_search, "fit_candidate", fit_or_kill_worker)
    options = {"mechanisms": ["MCAR", "MNARz"], "covariances": "full", "n_starts": 2, "seed": 0}
    return mp.search(SMALL_TABLE, [2, 3], executor=executor, **options)


@pytest.mark.slow
@pytest.mark.long
def test_candidate_that_kills_its_dask_worker_is_ranked_last(monkeypatch):
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(host="127.0.0.1", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        comparison = search_with_crashing_candidate(client, monkeypatch)
    assert comparison.table.index[-1] == "K=2, MCAR, full"
    assert comparison.table["problem"].str.contains("killed").tolist() == [
        False,
        False,
        False,
        True,
    ]
    assert comparison.best.spec == mp.Mixture(3, "MNARz")


def test_broken_process_pool_retains_finished_candidates(monkeypatch):
    with ProcessPoolExecutor(1, get_context("spawn")) as processes:
        comparison = search_with_crashing_candidate(processes, monkeypatch)
    assert "killed" in comparison.table.loc["K=2, MCAR, full", "problem"]
    assert comparison.best.spec == mp.Mixture(3, "MNARz")
