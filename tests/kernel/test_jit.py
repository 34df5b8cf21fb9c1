"""The compilation cache, on a small package that uses a copy of the kernel's ``jit`` module."""

import os
import shutil
import subprocess
import sys

import numba
import pytest

from mnarpp.kernel import jit

CALLER = """
from .jit import jit_cached
from .nested import callee

@jit_cached
def compute(x):
    return callee.scale(x)

@jit_cached
def read_item(array, index):
    return array[index]
"""
CALLEE = "from ..jit import jit_inline\n\n@jit_inline\ndef scale(x):\n    return {factor} * x\n"
READ_ITEM = "import numpy; caller.read_item(numpy.zeros(9)[:2], {index})"


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "example"
    (directory / "nested").mkdir(parents=True)
    shutil.copy(jit.__file__, directory)
    (directory / "caller.py").write_text(CALLER)
    (directory / "nested" / "callee.py").write_text(CALLEE.format(factor=2))
    return directory


def run_caller(package, setup="pass", **environment):
    code = f"from example import caller; {setup}; print(caller.compute(1))"
    inherited = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    return subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=package.parent,
        env=inherited | environment,
        capture_output=True,
        text=True,
    )


def test_edit_of_a_callee_invalidates_the_cache(package):
    first, second = run_caller(package), run_caller(package)
    assert (first.stdout, second.stdout) == ("2\n", "2\n")
    assert "compiling" in first.stderr
    assert not second.stderr
    (package / "nested" / "callee.py").write_text(CALLEE.format(factor=3))
    assert run_caller(package).stdout == "3\n"


def test_bounds_checking_does_not_reuse_unchecked_code(package):
    assert run_caller(package, READ_ITEM.format(index=5)).returncode == 0
    assert (
        "IndexError" in run_caller(package, READ_ITEM.format(index=5), NUMBA_BOUNDSCHECK="1").stderr
    )


def test_read_only_installation_and_home_compile_without_a_cache(package):
    # A regular file at each cache path prevents directory creation, even for root.
    (blocker := package / "__pycache__").touch()
    homes = {"HOME": str(blocker), "XDG_CACHE_HOME": str(blocker)}
    process = run_caller(package, READ_ITEM.format(index=0), **homes)
    assert process.stdout == "2\n"
    assert process.stderr.count("NUMBA_CACHE_DIR") == 1


def test_full_disk_compiles_without_a_cache(package):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    process = run_caller(package, f"{limit}; {READ_ITEM.format(index=0)}")
    assert process.stdout == "2\n"
    assert process.stderr.count("NUMBA_CACHE_DIR") == 1


@pytest.mark.parametrize("decorator", [jit.jit_inline, jit.jit_cached])
def test_compiled_function_outside_the_hashed_package_is_rejected(decorator):
    with pytest.raises(ImportError, match="would not invalidate the cache"):
        decorator(lambda x: x)


def test_external_numba_functions_compile_without_a_notice(capsys):
    """PyTensor generates functions that belong to no module."""
    generated = {}
    exec("def double(x): return 2 * x", generated)
    assert numba.njit(generated["double"])(4) == 8
    assert not capsys.readouterr().err
