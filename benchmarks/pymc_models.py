"""What a PyMC model costs: a first posterior, a gradient, and effective draws per second."""

import tempfile

from benchmarks.timing import format_duration, print_header, print_row, run_in_subprocess, time_call
from tests.support.scenarios import simulate_hospital

ROUTES = {
    "fit": "`mp.sample(fit)`",
    "unchanged": "`mp.sample(mp.build_model(fit))`",
    "changed": "The same with a `Potential` added",
    "pymc": "`pm.sample` and `mp.posterior_from`",
}


def _fit_hospital(n_rows, d, k):
    import mnarpp as mp

    values = simulate_hospital(n_rows, d, k).values
    return mp.fit(mp.Mixture(k, "MNARz", structure="basic"), values, seed=0, progress=False)


def _sample_by_route(fit, route):
    import mnarpp as mp

    if route == "fit":
        return mp.sample(fit, seed=0, progress=False)
    import pymc as pm

    model = mp.build_model(fit)
    if route == "pymc":
        options = {"compile_kwargs": {"jitter_rvs": set()}, "quiet": True}
        return mp.posterior_from(model, pm.sample(chains=4, model=model, random_seed=0, **options))
    if route == "changed":
        pm.Potential("expert", -(model["means"] ** 2).sum() / 200, model=model)
    return mp.sample(model, seed=0, progress=False)


def sample_small_table(route):
    _sample_by_route(_fit_hospital(300, 3, 2), route)


def measure_ess_rate(route):
    """Return the smallest ESS per second of a second call, over the weights and the means."""
    import arviz as az

    fit = _fit_hospital(5146, 7, 4)
    seconds, posterior = time_call(lambda: _sample_by_route(fit, route), 2)
    sizes = az.ess(posterior.idata, var_names=["weights", "means"])
    return min(float(sizes[name].min()) for name in ("weights", "means")) / seconds


def time_gradient():
    import numpy as np

    import mnarpp as mp

    model = mp.build_model(_fit_hospital(300, 3, 2))
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    x = np.concatenate([*model.initial_point().values()], axis=None)
    return time_call(lambda: function(x), 1000)[0]


def main():
    print_header("Route", "300 rows, first process", "Later process", "ESS per second, `hospital`")
    for route, label in ROUTES.items():
        with tempfile.TemporaryDirectory() as directory:
            flags = f"base_compiledir={directory}"
            times = [
                run_in_subprocess(sample_small_table, route, PYTENSOR_FLAGS=flags)[1]
                for _ in range(2)
            ]
        rate = "" if route == "pymc" else f"{run_in_subprocess(measure_ess_rate, route)[0]:,.0f}"
        print_row(label, *map(format_duration, times), rate)
    print(f"\nOne gradient of the model: {format_duration(run_in_subprocess(time_gradient)[0])}")
