"""Programs that another library's compiled code calls by key, from any number of threads.

That code is cached on disk, so it can hold no address. It finds a process-wide table by its symbol,
and locks a slot there. A thread that finds no idle slot for its key has Python fill a new one.
"""

import threading
import uuid
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types

from mnarpp.kernel.jit import cast_to_int, intrinsic, jit_cached_nogil, jit_inline
from mnarpp.kernel.program import Program, call_python, run_code

_SYMBOL = "mnarpp_program_slots"
_N_SLOTS = 4096
#: The words of a slot. The last three are addresses. A free slot has the key 0.
_LOCK, _KEY, _CODE, _INPUTS, _OUTPUTS, _N_WORDS = range(6)
#: A last row holds the ``id`` of ``_fill_slots``.
_slots = np.zeros((_N_SLOTS + 1, _N_WORDS), np.int64)
_owners: weakref.WeakValueDictionary[int, SharedProgram] = weakref.WeakValueDictionary()
_fill_lock = threading.Lock()


class Instance(NamedTuple):
    """One thread's program, with the vectors that it reads and writes."""

    program: Program
    inputs: np.ndarray
    outputs: np.ndarray


class SharedProgram:
    """Makes ``create_instance`` available to ``run_shared`` under ``key``, while it exists."""

    def __init__(self, create_instance: Callable[[], Instance], key: int | None = None) -> None:
        self.create_instance, self.key = create_instance, key or 1 + (uuid.uuid4().int >> 66)
        self.instances: list[Instance] = []
        _owners[self.key] = self
        weakref.finalize(self, _free_slots, self.key).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_program, (self.create_instance, self.key)


def _restore_program(create_instance: Callable[[], Instance], key: int) -> SharedProgram:
    return _owners.get(key) or SharedProgram(create_instance, key)


def _free_slots(key: int) -> None:
    for slot in np.flatnonzero(_slots[:, _KEY] == key):
        # The lock is released last.
        _slots[slot, _KEY:], _slots[slot, _LOCK] = 0, 0


def _fill_slots() -> None:
    """Give an instance to each slot that has been claimed."""
    with _fill_lock:
        for slot in np.flatnonzero((_slots[:, _KEY] != 0) & (_slots[:, _CODE] == 0)):
            if owner := _owners.get(int(_slots[slot, _KEY])):
                owner.instances.append(instance := owner.create_instance())
                arrays = instance.program.code, instance.inputs, instance.outputs
                _slots[slot, _CODE:] = [array.ctypes.data for array in arrays]


_slots[-1, 0] = id(_fill_slots)
binding.add_symbol(_SYMBOL, _slots.ctypes.data)


@intrinsic
def _find_slots(_: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        module, word = builder.module, ir.IntType(64)
        return module.globals.get(_SYMBOL) or cgutils.add_global_variable(module, word, _SYMBOL)

    return types.CPointer(types.int64)(), generate


@intrinsic
def _exchange_word(_: Any, words: Any, index: Any, value: Any) -> Any:
    """Write ``words[index]`` atomically, and return its previous value."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = cgutils.gep(builder, values[0], values[1])
        return builder.atomic_rmw("xchg", pointer, values[2], "seq_cst")

    return types.int64(words, types.int64, types.int64), generate


@intrinsic
def _point_to_floats(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.int64), generate


@jit_inline
def _lock_slot(words: Any, key: int) -> int:
    """Return the first word's index of a slot with this key that was idle, or -1."""
    for slot in range(0, _N_SLOTS * _N_WORDS, _N_WORDS):
        if words[slot + _KEY] == key and _exchange_word(words, slot + _LOCK, 1) == 0:
            if words[slot + _KEY] == key:
                return slot
            _exchange_word(words, slot + _LOCK, 0)
    return -1


@jit_cached_nogil
def run_shared(key: int, inputs: np.ndarray, outputs: np.ndarray) -> None:
    """Run the program of this key, on vectors with the lengths of its instances' own."""
    words = _find_slots()
    slot = _lock_slot(words, key)
    if slot < 0:
        slot = _lock_slot(words, cast_to_int(0))
        if slot < 0:
            raise RuntimeError("Too many PyMC models of mnarpp are in use at once.")
        words[slot + _KEY] = key
        call_python(words[_N_SLOTS * _N_WORDS])
        if words[slot + _CODE] == 0:
            raise RuntimeError("The PyMC model of this compiled function no longer exists.")
    own_inputs = _point_to_floats(words[slot + _INPUTS])
    own_outputs = _point_to_floats(words[slot + _OUTPUTS])
    for i in range(len(inputs)):
        own_inputs[i] = inputs[i]
    run_code(words[slot + _CODE])
    for i in range(len(outputs)):
        outputs[i] = own_outputs[i]
    _exchange_word(words, slot + _LOCK, 0)
