"""Programs and their array steps, against NumPy."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from scipy import special

from mnarpp.kernel.arrays import bind_add, bind_assign, bind_assign_sparse, normalize_groups
from mnarpp.kernel.program import Program
from mnarpp.kernel.shared_programs import Instance, SharedProgram, run_shared


def test_steps_read_the_current_values_of_strided_views():
    rng = np.random.default_rng(0)
    x, y, out, sums = np.empty((3, 8, 5)), np.empty((5, 4)), np.ones((3, 4, 10)), np.ones((3, 1, 1))
    program = Program([*bind_assign(out[..., ::2], x[:, 1::2], y.T), *bind_add(sums, x, -2)])
    x[:], y[:] = rng.normal(size=x.shape), rng.normal(size=y.shape)
    program()
    assert program.is_compiled
    assert np.array_equal(out[..., ::2], x[:, 1::2] * y.T)
    assert (out[..., 1::2] == 1).all()
    assert sums.ravel() == pytest.approx(1 - 2 * x.sum(axis=(1, 2)))


def test_an_array_that_needs_conversion_is_rejected():
    with pytest.raises(ValueError, match="copy"):
        Program(bind_assign(np.zeros(2), np.arange(2)))


def test_sparse_product_sums_over_an_axis_that_the_output_lacks():
    rng = np.random.default_rng(0)
    matrix, x = rng.normal(size=(4, 6)) * (rng.random((4, 6)) < 0.5), rng.normal(size=(3, 6))
    entries, out, total = (*np.nonzero(matrix), matrix[matrix != 0]), np.ones((3, 4)), np.ones(4)
    Program([*bind_assign_sparse(out, entries, x), *bind_assign_sparse(total, entries, x)])()
    assert out == pytest.approx(x @ matrix.T)
    assert total == pytest.approx(out.sum(axis=0))


def test_groups_are_normalized_without_overflow():
    logs, totals, shares = np.array([900.0, 901, -3, -np.inf, 2]), np.empty(3), np.empty(5)
    normalize_groups(np.array([0, 2, 3, 5]), logs, totals, shares)
    groups = np.split(logs, [2, 3])
    assert totals == pytest.approx(list(map(special.logsumexp, groups)))
    assert shares == pytest.approx(np.concatenate(list(map(special.softmax, groups))))


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_error_in_a_python_step_stops_the_program(error):
    def raise_error():
        raise error

    x = np.zeros(1)
    program = Program([*bind_add(x, 1.0), raise_error, *bind_add(x, 10.0)])
    with pytest.raises(error):
        program()
    assert x[0] == 1
    assert not program.is_compiled


def create_squaring_instance(size):
    inputs, outputs = np.zeros((2, size))
    return Instance(Program(bind_assign(outputs, inputs, inputs)), inputs, outputs)


def test_threads_get_their_own_instances():
    shared = SharedProgram(partial(create_squaring_instance, 50_000))

    def count_errors(value):
        inputs, outputs = np.full((2, 50_000), float(value))
        return sum(
            run_shared(shared.key, inputs, outputs) or (outputs != value**2).any()
            for _ in range(100)
        )

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(count_errors, range(8)))
    assert 1 <= len(shared.instances) <= 4


def test_key_survives_pickling_and_fails_cleanly_without_an_owner():
    shared, outputs = SharedProgram(partial(create_squaring_instance, 1)), np.zeros(1)
    key, pickled = shared.key, pickle.dumps(shared)
    run_shared(key, np.ones(1), outputs)
    assert pickle.loads(pickled) is shared
    del shared
    gc.collect()
    restored = pickle.loads(pickled)
    run_shared(key, np.full(1, 3.0), outputs)
    assert outputs[0] == 9
    del restored
    with pytest.raises(RuntimeError, match="no longer exists"):
        run_shared(key, np.ones(1), outputs)
