"""Marks the inner loops, and calls them as machine code that is kept from one run to the next.

Numba has such a cache too, but loading Numba would take a fifth of a short simulation's time.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from ctypes import CFUNCTYPE, byref, c_int, c_void_p
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from struct import pack
from threading import Lock
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import binding as llvm
from platformdirs import user_cache_path
from xxhash import xxh3_128_hexdigest

from monitor.control import reads
from tiger import disk
from tiger.durable import replacing

Function = TypeVar("Function", bound=Callable[..., Any])
Kernel = TypeVar("Kernel", bound=Callable[..., None])

SHARED = disk, reads
"""Modules of plain functions, which kernels call and the live cluster also runs."""
INLINED: dict[Callable[..., Any], bool] = {}
"""The other functions that kernels call."""

_SOURCES = [*(Path(str(m.__file__)) for m in SHARED), *sorted(Path(__file__).parent.glob("*.py"))]
_DIGEST = xxh3_128_hexdigest(b"".join(path.read_bytes() for path in _SOURCES))
_SWITCHES = "NUMBA_OPT", "NUMBA_BOUNDSCHECK", "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"
# Numba's calling convention: it gives a status, and takes places for a result and for an error.
_Entry = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
_lock = Lock()


def inner(function: Function) -> Function:
    """A function that kernels call."""
    INLINED[function] = True
    return function


def outlined(function: Function) -> Function:
    """A function that kernels call seldom, or from many places, and so is compiled only once."""
    INLINED[function] = False
    return function


def as_tuple(row: Any, length: int) -> Any:
    return tuple(row[:length])


def prefetch(address: int) -> None:
    """Ask the processor for memory that will soon be read."""


def kernel(function: Kernel) -> Kernel:
    """A function that Python calls, with arrays, 64-bit numbers and tuples of them."""
    entries: dict[tuple[object, ...], Callable[..., int]] = {}

    @wraps(function)
    def call(*arguments: object) -> None:
        words, kinds = list[int](), list[object]()
        _lay_out(arguments, words, kinds)
        if not (entry := entries.get(key := tuple(kinds))):
            with _lock:
                entry = entries.get(key) or _loaded(*_machine_code(function, arguments, key))
                entries[key] = entry
        if entry(byref(c_void_p()), byref(c_void_p()), pack(f"{len(words)}q", *words)):
            raise RuntimeError(f"the simulator's {function.__name__} failed")

    return cast(Kernel, call)


def _lay_out(values: tuple[Any, ...], words: list[int], kinds: list[object]) -> None:
    """Add a tuple as Numba holds it in memory, and all that decides its type there."""
    kinds.append(getattr(values, "_fields", len(values)))
    for value in values:
        if isinstance(value, np.ndarray):
            flags = value.flags
            kinds += value.dtype, value.ndim, flags.c_contiguous, flags.fnc, flags.writeable
            words += 0, 0, value.size, value.itemsize, value.ctypes.data
            words += value.shape + value.strides
        elif isinstance(value, tuple):
            _lay_out(value, words, kinds)
        else:
            kinds.append((number := np.asarray(value)).dtype)
            words.append(number.view(np.int64).item())


def _machine_code(
    function: Callable[..., None], arguments: tuple[object, ...], kinds: object
) -> tuple[bytes, bytes]:
    """The name of the entry point, and an object file."""
    machine = version("numba"), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    inputs = _DIGEST, _constants(function), machine, [*map(os.getenv, _SWITCHES)], kinds
    digest = xxh3_128_hexdigest(repr(inputs).encode())
    path = user_cache_path("tiger") / f"{function.__name__}-{digest}"
    with suppress(OSError, ValueError):
        checksum, name, code = path.read_bytes().split(b"\n", 2)
        # LLVM trusts an object file, so a damaged one would crash every run, or change results.
        if checksum == _checksum(name, code):
            return name, code
    from workloads.simulator.compiler import compile_kernel

    name, code = compile_kernel(function, arguments)
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path, 0o600) as file:
            file.write(b"\n".join([_checksum(name, code), name, code]))
    return name, code


def _constants(function: Callable[..., None]) -> list[tuple[str, float]]:
    """The numbers that Numba may build into the code. Some are imported from other sources."""
    spaces = {each.__module__: each.__globals__ for each in (function, *INLINED)}
    named = (item for space in (*spaces.values(), *map(vars, SHARED)) for item in space.items())
    return sorted((name, value) for name, value in named if isinstance(value, int | float))


def _checksum(name: bytes, code: bytes) -> bytes:
    return xxh3_128_hexdigest(name + code).encode()


def _loaded(name: bytes, code: bytes) -> Callable[..., int]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    entry = _Entry(engine.get_function_address(name.decode()))
    engine.detach()  # or the code would be freed with it
    return entry
