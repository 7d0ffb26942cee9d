"""Compiles the inner loops, with the plain functions that the live cluster also runs."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, register_jitable
from numba.np.unsafe.ndarray import to_fixed_tuple

from monitor.control import reads
from tiger import disk

Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing here allocates, and counting references to the state's arrays would take most of the time.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_SOURCES = [Path(disk.__file__), Path(reads.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
_DIGEST = crc32(b"".join(path.read_bytes() for path in _SOURCES))

as_tuple: Any = to_fixed_tuple


def _prefetch(_: Any, address: Any) -> Any:
    """Ask the processor for memory that will soon be read. Any address is harmless."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], ir.PointerType(ir.IntType(8)))
        for_reading_data = [pointer, *map(ir.IntType(32), (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in for_reading_data])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), for_reading_data
        )

    return types.void(address), emit


prefetch: Any = intrinsic(_prefetch)


def inner(function: Function) -> Function:
    """A function that kernels call."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def outlined(function: Function) -> Function:
    """A function that kernels call seldom, or from many places, and so is compiled only once."""
    return register_jitable(**_OPTIONS)(function)


def kernel(function: Function) -> Function:
    """A function that Python calls. Numba's cache watches one file, so the name covers the rest."""
    function.__qualname__ += f"_{_DIGEST:x}"
    compiled = njit(cache=True, nogil=True, **_OPTIONS)(function)
    # The public method first imports the whole compiler and SciPy, which these kernels do not call.
    compiled._cache.load_overload = compiled._cache._load_overload
    return cast(Function, compiled)


for _module in (disk, reads):
    for _, _function in inspect.getmembers(_module, inspect.isfunction):
        if _function.__module__ == _module.__name__:
            inner(_function)
