"""Compiles a kernel with Numba. Only a run that finds no machine code imports this."""

import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, typeof, types
from numba.extending import intrinsic, overload, register_jitable
from numba.np.unsafe.ndarray import to_fixed_tuple

from workloads.simulator.compiled import INLINED, SHARED, as_tuple, prefetch

# Nothing here allocates, and counting references to the state's arrays would take most of the time.
_OPTIONS: Any = {"_nrt": False, "error_model": "numpy"}
_INLINE = _OPTIONS | {"forceinline": True}
_known: set[Callable[..., Any]] = set()


def compile_kernel(
    kernel: Callable[..., None], arguments: tuple[object, ...]
) -> tuple[bytes, bytes]:
    """The name and the object file of a function that takes a pointer to such arguments."""
    for function in INLINED.keys() - _known:
        register_jitable(forceinline=INLINED[function], **_OPTIONS)(function)
        _known.add(function)
    body = register_jitable(**_INLINE)(kernel)
    signature = types.void(types.CPointer(typeof(arguments)))  # type: ignore[no-untyped-call]
    bare: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    entry: Any = njit(signature, **bare, **_OPTIONS)(lambda packed: body(*packed[0]))
    (result,) = entry.overloads.values()
    *_, (code, _) = result.library.serialize_using_object_code()
    return result.fndesc.mangled_name.encode(), code


def _hint(_: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], ir.PointerType(ir.IntType(8)))
        to_read_data = [pointer, *map(ir.IntType(32), (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in to_read_data])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), to_read_data)

    return types.void(address), emit


_prefetch: Any = intrinsic(_hint)
_as_tuple: Any = to_fixed_tuple
overload(prefetch, _INLINE)(lambda address: lambda address: _prefetch(address))
overload(as_tuple, _INLINE, prefer_literal=True)(
    lambda row, length: lambda row, length: _as_tuple(row, length)
)
for _module in SHARED:
    for _, _function in inspect.getmembers(_module, inspect.isfunction):
        if _function.__module__ == _module.__name__:
            register_jitable(**_INLINE)(_function)
