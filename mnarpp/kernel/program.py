"""Sequences of calls with fixed arguments, which compiled code runs without the interpreter.

A model decides which kernel functions an evaluation needs. Compiling their composition would cost
seconds for each model, so a program stores the address and the arguments of each call instead.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import is_jitted

from mnarpp.kernel.jit import cast_to_int, intrinsic, jit_cached, jit_cached_nogil, jit_inline

#: A call without arguments. A ``partial`` of a kernel function runs as compiled code, and anything
#: else takes the GIL. Steps exchange data only by writing to their arrays.
type Step = Callable[[], None]
type Steps = Iterator[Step]

#: A record is these 64-bit words, followed by the arguments in numba's own representation. The
#: trampoline is a function that loads those and calls the address.
_LENGTH, _TRAMPOLINE, _ADDRESS, _ARGUMENTS = range(4)
_MAX_RECORD_WORDS = 1024
_WORD = ir.IntType(64)
#: By kernel function and trampoline, which identifies the types of the arguments.
_addresses: dict[tuple[Any, int], int] = {}


class Program:
    """Steps that run in order when it is called.

    Attributes
    ----------
    code
        For ``run_code``. It points into the steps' arrays, and is valid while this object exists.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps = list(steps)
        self.is_compiled = all(map(_is_compiled, self._steps))
        calls: Any = (s if _is_compiled(s) else partial(_call_object, id(s)) for s in self._steps)
        self.code = np.concatenate([*map(_create_record, calls), [0]])

    def __call__(self) -> None:
        _run_without_gil(self.code)

    def __reduce__(self) -> Any:
        raise TypeError("A Program holds memory addresses, so it cannot be copied or pickled.")


def _is_compiled(step: Step) -> bool:
    return isinstance(step, partial) and is_jitted(step.func)


def _create_record(call: Any) -> np.ndarray:
    record = np.empty(_MAX_RECORD_WORDS, np.int64)
    _write_record(record, call.args)
    key = call.func, int(record[_TRAMPOLINE])
    if key not in _addresses:
        signature = tuple(map(numba.typeof, call.args))
        call.func.compile(signature)
        compiled = call.func.overloads[signature]
        if compiled.signature.return_type != types.none:
            raise TypeError(f"{call.func.__name__} must return None to be a step.")
        _addresses[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    record[_ADDRESS] = _addresses[key]
    return record[: record[_LENGTH]]


def _emit_call(context: Any, builder: Any, address: Any, argument_types: Any, values: Any) -> None:
    """Call a function in numba's convention, and propagate its error."""
    convention = context.call_conv
    function_type = convention.get_function_type(types.none, argument_types)
    function = builder.inttoptr(address, function_type.as_pointer())
    status, _ = convention.call_function(builder, function, types.none, argument_types, values)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)


def _point_to_word(builder: Any, record: Any, index: int, pointee: Any = _WORD) -> Any:
    return builder.inttoptr(builder.add(record, _WORD(8 * index)), pointee.as_pointer())


@intrinsic
def _store_arguments(_: Any, record: Any, arguments: Any) -> Any:
    """Write the record at an address, except for the address of the function."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        stored_type, convention = values[1].type, context.call_conv
        n_words = _ARGUMENTS + -(-context.get_abi_sizeof(stored_type) // 8)
        assert n_words <= _MAX_RECORD_WORDS
        function_type = convention.get_function_type(types.none, [types.int64])
        trampoline = ir.Function(builder.module, function_type, "trampoline")
        trampoline.linkage, body = "internal", ir.IRBuilder(trampoline.append_basic_block())
        [own] = convention.get_arguments(trampoline)
        loaded = body.load(_point_to_word(body, own, _ARGUMENTS, stored_type))
        address = body.load(_point_to_word(body, own, _ADDRESS))
        _emit_call(context, body, address, arguments, cgutils.unpack_tuple(body, loaded))
        convention.return_native_none(body)
        words = _WORD(n_words), builder.ptrtoint(trampoline, _WORD), _WORD(0), values[1]
        for index, value in enumerate(words):
            builder.store(value, _point_to_word(builder, values[0], index, value.type))

    return types.none(types.int64, arguments), generate


@jit_cached
def _write_record(record: np.ndarray, arguments: tuple[Any, ...]) -> None:
    _store_arguments(cast_to_int(record.ctypes.data), arguments)


@intrinsic
def _read_word(_: Any, address: Any) -> Any:
    """Return the 64-bit integer at an address."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_point_to_word(builder, values[0], 0))

    return types.int64(types.int64), generate


@intrinsic
def _call_trampoline(_: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.load(_point_to_word(builder, values[0], _TRAMPOLINE))
        _emit_call(context, builder, address, [types.int64], values)

    return types.none(types.int64), generate


@intrinsic
def call_python(_: Any, address: Any) -> Any:
    """Take the GIL, and call the object with this ``id``."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        api = context.get_python_api(builder)
        gil = api.gil_ensure()
        returned = api.call_function_objargs(builder.inttoptr(values[0], api.pyobj), [])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, returned)):
            api.gil_release(gil)
            context.call_conv.return_exc(builder)
        api.decref(returned)
        api.gil_release(gil)

    return types.none(types.int64), generate


@jit_cached
def _call_object(address: int) -> None:
    call_python(address)


@jit_inline
def run_code(address: int) -> None:
    """Run the ``Program.code`` at an address, from compiled code."""
    record = address
    while _read_word(record) > 0:
        _call_trampoline(record)
        record += 8 * _read_word(record)


@jit_cached_nogil
def _run_without_gil(code: np.ndarray) -> None:
    run_code(cast_to_int(code.ctypes.data))
