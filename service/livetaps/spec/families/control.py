"""Active noise control."""

import numpy as np

from livetaps.errors import Refused
from livetaps.spec.keys import Algorithm, Spec, limit_weights
from livetaps.spec.kinds import REQUIRED, Flag, Key
from livetaps.spec.values import Values, as_array, require_dtype_for

MOST_PATH = 1 << 16

KEYS = {
    "secondary": Key(Values(MOST_PATH), REQUIRED, "the impulse response from loudspeaker to microphone"),
    "true_secondary": Key(Values(MOST_PATH), None, "the path that is simulated, if `secondary` is inexact"),
    "residual": Key(Flag(), False, "a real loop: y is to be played, and d is what the microphone then hears"),
}


def _settle(spec: Spec) -> None:
    if spec["outputs"] > 1:
        raise Refused("fxlms has one loudspeaker and one microphone, so outputs must be 1")
    if spec["residual"] and (spec["true_secondary"] or spec["predict"] or spec["delay"] < 0):
        raise Refused(
            "with residual the loop is real, so leave out true_secondary, predict and negative delay"
        )
    if spec["eps"] is not None and not spec["normalize"]:
        raise Refused("eps is for a normalised step, so leave it out or set normalize to true")
    paths = {name: as_array(spec[name]) for name in ("secondary", "true_secondary") if spec[name]}
    for name, path in paths.items():
        require_dtype_for(spec, f"{name} path", path)
    limit_weights(2 * spec["taps"] * spec["inputs"] + max(map(len, paths.values())) * spec["inputs"], spec)
    if spec["mu"] is None:
        # An update is heard only after the path's delay Δ, and a tone is stable for μ < π / (Δ + ½).
        energy = np.abs(paths["secondary"] / np.abs(paths["secondary"]).max()) ** 2
        delay = np.average(np.arange(len(energy)), weights=energy)
        spec["mu"] = float(f"{min(0.1, 1 / (1 + delay)) / (1 if spec['normalize'] else spec['taps']):.2g}")


ALGORITHMS = {
    "fxlms": Algorithm(
        "filtered-x LMS, for active noise control",
        "fxlms:FilteredX",
        ("mu", "eps", "leak", "normalize", *KEYS),
        {"mu": None},
        _settle,
    ),
}
