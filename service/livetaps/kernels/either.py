"""One name for a real and a complex version of a small function, which are chosen between when compiling."""

from collections.abc import Callable
from typing import Any

from numba import extending, types


def either(for_real: Callable[..., Any], for_complex: Callable[..., Any]) -> Callable[..., Any]:
    """For kernels to call. It goes by the type of the first argument, a number or an array."""

    def function(*arguments: Any) -> Any:
        raise TypeError("only kernels can call this")

    def choose(*arguments: Any) -> Callable[..., Any]:
        kind = getattr(arguments[0], "dtype", arguments[0])
        return for_complex if isinstance(kind, types.Complex) else for_real

    extending.overload(function, jit_options={"_nrt": False, "forceinline": True}, strict=False)(choose)
    return function
