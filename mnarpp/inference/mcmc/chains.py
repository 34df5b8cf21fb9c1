"""Running nutpie on a preconditioned density."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mnarpp.inference.mcmc.preconditioner import Preconditioner
from mnarpp.inference.mcmc.quantile_maps import PositionDensity
from mnarpp.model.declarations import Arrays
from mnarpp.parallel import WorkerPool, raise_if_cancelled

_POLL_SECONDS = 0.1
#: An exact trajectory accepts any step on a normal posterior, and the step size would grow to π,
#: which only reverses signs. Three steps of this size make a U-turn.
_MAX_STEP_SIZE = 1.2
_MAX_DEPTH = 10


class ChainSettings(NamedTuple):
    tune: int
    draws: int
    target_accept: float
    #: Whether the standard normal part of the density is integrated exactly.
    exact_normal_trajectory: bool
    #: The length at which a trajectory stops doubling, if it has not made a U-turn.
    target_integration_time: float | None = None


class ChainRunner:
    """Runs each chain as a task with its own seed, so that the draws are the same on any pool."""

    def __init__(
        self, chains: int, cores: int, executor: Any, rng: np.random.Generator, bar: Any
    ) -> None:
        self.chains, self.cores, self.executor = chains, cores, executor
        self.rng, self.bar = rng, bar

    def run_chains(
        self, preconditioner: Preconditioner, settings: ChainSettings
    ) -> tuple[np.ndarray, Arrays]:
        """Return the (chain, draw, coordinate) positions and nutpie's (chain, draw) statistics."""
        n_steps, before = settings.tune + settings.draws, self.bar.total
        self.bar.total += self.chains * n_steps
        finished = [0] * self.chains

        def report_progress(chain: int, n_finished: int) -> None:
            finished[chain] = max(finished[chain], n_finished)
            self.bar.update(before + sum(finished) - self.bar.n)

        tasks = [
            (int(seed), settings, partial(report_progress, chain) if not self.executor else None)
            for chain, seed in enumerate(self.rng.integers(2**63, size=self.chains))
        ]
        with WorkerPool(preconditioner, self.executor, min(self.cores, self.chains)) as pool:
            positions, stats = zip(*pool.map(_run_chain, tasks), strict=True)
        self.bar.update(self.bar.total - self.bar.n)
        return np.stack(positions), {key: np.stack([own[key] for own in stats]) for key in stats[0]}


def _run_chain(
    preconditioner: Preconditioner, task: tuple[int, ChainSettings, Callable[[int], None] | None]
) -> tuple[np.ndarray, Arrays]:
    import pyarrow as pa
    from threadpoolctl import threadpool_limits

    seed, settings, report_progress = task
    # A task without a callback may be in another process, where the driver's limit is absent.
    with nullcontext() if report_progress else threadpool_limits(1, "blas"):
        trace = _run_nutpie(preconditioner, seed, settings, report_progress or (lambda _: None))
    # Reading the Arrow tables directly skips ArviZ's conversion, which can outlast a short chain.
    draws, stats = (table.slice(settings.tune) for [table] in trace.get_arrow_trace())
    names = [name for name in stats.column_names if name not in ("chain", "draw")]
    columns = {name: pa.array(stats.column(name)) for name in names}
    if settings.target_integration_time:
        # nutpie also sets this flag when a trajectory reaches the requested length.
        columns["maxdepth_reached"] = pa.array(columns["depth"].to_numpy() >= _MAX_DEPTH)
    positions = pa.array(draws.column("position")).flatten().to_numpy()
    return positions.reshape(settings.draws, -1), {
        name: column.to_numpy(False)
        for name, column in columns.items()
        if pa.types.is_primitive(column.type) and not column.null_count
    }


def _run_nutpie(
    preconditioner: Preconditioner,
    seed: int,
    settings: ChainSettings,
    report_progress: Callable[[int], None],
) -> Any:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    errors: list[BaseException] = []
    model = from_pyfunc(
        preconditioner.size,
        lambda: _create_guarded_density(preconditioner, errors),
        lambda *_: lambda position: {"position": position},
        [np.dtype(float)],
        [(preconditioner.size,)],
        ["position"],
        make_initial_point_fn=preconditioner.sample_initial_position,
    )
    # Non-blocking, because nutpie would answer Ctrl-C with a truncated trace.
    sampler = nutpie.sample(
        model,
        **settings._asdict(),
        maxdepth=_MAX_DEPTH,
        max_step_size=_MAX_STEP_SIZE,
        chains=1,
        cores=1,
        seed=seed,
        progress_bar=False,
        progress_callback=lambda chains: report_progress(chains[0].finished_draws),
        return_raw_trace=True,
        blocking=False,
    )
    trace = None
    try:
        while trace is None and not errors:
            raise_if_cancelled()
            with suppress(TimeoutError):
                trace = sampler.wait(timeout=_POLL_SECONDS)
    except RuntimeError:
        # After an error in the density, nutpie may report that no initial point is valid.
        if not errors:
            raise
    finally:
        if trace is None:
            with suppress(RuntimeError, ValueError):
                sampler.cancel()
    if errors or trace is None:
        raise errors[0]
    return trace


def _create_guarded_density(
    preconditioner: Preconditioner, errors: list[BaseException]
) -> PositionDensity:
    """Return a density that appends its exception to ``errors`` and is -inf from then on.

    nutpie turns an exception in a callback into a Rust panic, which ``except Exception`` misses.
    """
    density = None

    def evaluate_density(position: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal density
        if not errors:
            try:
                density = density or preconditioner.create_density()
                return density(position)
            except BaseException as error:
                errors.append(error)
        return -np.inf, np.zeros_like(position)

    return evaluate_density
