"""speexdsp's echo canceller, with no preprocessor."""

import ctypes
import ctypes.util

import numpy as np

from livetaps.kernels.jit import Array

LIBRARY = ctypes.util.find_library("speexdsp")
FRAMES = (128, 256)
_SET_SAMPLING_RATE = 24


def cancel(far: Array, mic: Array, taps: int, rate: int, frame: int) -> Array:
    """What it leaves of mic. All three are int16, and whole frames long."""
    speex, left = ctypes.CDLL(LIBRARY), np.empty_like(mic)
    speex.speex_echo_state_init.restype = ctypes.c_void_p
    speex.speex_echo_cancellation.argtypes = [ctypes.c_void_p] * 4
    state = ctypes.c_void_p(speex.speex_echo_state_init(frame, taps))
    speex.speex_echo_ctl(state, _SET_SAMPLING_RATE, ctypes.byref(ctypes.c_int(rate)))
    run, (d, x, e) = speex.speex_echo_cancellation, (array.ctypes.data for array in (mic, far, left))
    for at in range(0, mic.nbytes, frame * mic.itemsize):
        run(state, d + at, x + at, e + at)
    speex.speex_echo_state_destroy(state)
    return left
