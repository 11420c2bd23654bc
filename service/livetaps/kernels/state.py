"""All that the pipeline is given: a filter's state, and scratch."""

from typing import NamedTuple, cast

import numpy as np

from livetaps.kernels.jit import Array, inlined, kernel, summing

RECOVER, STOP, IGNORE = range(3)
ON_DIVERGENCE = {"recover": RECOVER, "stop": STOP, "ignore": IGNORE}

ZERO = cast("int", np.intp(0))
"""As an argument. For a literal 0, numba would compile the callee once more."""

PLAN = np.dtype(
    [
        ("adapt", "i8"),  # the address of the rule's kernel
        ("taps", "i8"),
        ("history", "i8"),  # values that the line keeps from one block to the next
        ("inputs", "i8"),
        ("outputs", "i8"),
        ("batch", "i8"),
        ("period", "i8"),
        ("rows", "i8"),  # the most samples that go to the rule at once
        ("on_divergence", "i8"),
        ("largest", "f8"),  # samples beyond this size count as infinite, so that sums of squares stay finite
        ("rounding", "f8"),  # e's power over d's, below which it means nothing
        ("eps", "f8"),  # unless it follows the signal
        ("follows", "?"),
        ("blind", "?"),
        ("classifies", "?"),  # d is one-hot
        ("holds_d", "?"),  # the delay is negative
        ("stability", "i8"),  # see `guard`
        ("constant_power", "f8"),  # what bias and leak add to ‖u‖² in the limit on the step
    ],
    align=True,
)
"""Constants that follow from the spec."""

DETECTOR = [
    ("phase", "i8"),
    ("anchor", "f8"),  # the error when it last made progress, or 0
    ("level_periods", "i8"),  # since then
    ("error_1", "f8"),  # e's power in the last two periods, or 0
    ("error_2", "f8"),
    ("usual_error", "f8"),
    ("unrest", "f8"),  # how much the error has been rising from one period to the next
    ("burst", "f8"),  # the highest misfit that was acquitted, fading
    ("novelty", "f8"),
    ("surprise", "f8"),  # the highest novelty of this period's trials
    ("best_error", "f8"),  # the least that has lasted, or 0
    ("best_x", "f8"),  # x's power then
    ("risen", "i8"),  # periods in a row far above it
    ("risen_from", "f8"),  # the error in the first of them
    # The present trial, and its energies
    ("onset", "i8"),
    ("first_half", "f8"),  # of the good weights' error
    ("second_half", "f8"),
    ("trial_error", "f8"),
    ("movement", "f8"),  # of y less the good weights' output
    ("trial_u", "f8"),
    ("trial_x", "f8"),
    ("trial", "i8"),  # the number of its next sample, from 1; or 0 if there is none
    ("trigger", "f8"),  # the power of a sample of e that opens one, or 0 if none can
    ("smudged", "i8"),  # samples for which a stand-in for a missing x is still under the taps
    ("unsettled", "?"),  # the plant or the weights were replaced in this period
    ("stalled", "?"),
]
"""The detector's part of `PROGRESS`. With zeros it starts afresh."""

PROGRESS = np.dtype(
    [
        ("count", "i8"),
        ("skipped", "i8"),
        ("divergences", "i8"),
        ("frozen", "?"),
        ("adapted", "i8"),  # samples learned from since the schedule was set
        # The plateau schedule
        ("lowered", "i8"),  # times, since the error last jumped
        ("stretch_error", "f8"),  # e's energy in the present stretch
        ("window_error", "f8"),  # and window
        ("window_stretches", "i8"),
        ("last_error", "f8"),  # the last window's, for each stretch; 0 if there was none since the jump
        ("least_error", "f8"),  # the least such
        # The intake
        ("end", "i8"),  # where the next sample goes in the line
        ("cursor", "i8"),  # and in the delay
        ("missing_run", "i8"),  # missing x in a row
        ("tainted", "i8"),  # samples still to skip because of them
        # The present period
        ("age", "i8"),  # samples since the last reset, from which periods are counted
        ("period_start", "i8"),
        ("period_end", "i8"),
        ("period_skipped", "i8"),
        ("x_energy", "f8"),
        ("d_energy", "f8"),
        ("d_spread", "f8"),  # the sum of squares about the period's first measurement
        ("e_energy", "f8"),
        ("measured", "i8"),  # samples in the three sums above
        ("correct", "i8"),  # of those, how many were put in the right class
        # The last period with a measurement, likewise
        ("last_d_energy", "f8"),
        ("last_d_spread", "f8"),
        ("last_e_energy", "f8"),
        ("last_e_spread", "f8"),
        ("last_measured", "i8"),
        ("last_correct", "i8"),
        ("told_of_skips", "?"),
        # Powers of the last two periods, and what follows from the last three
        ("x_power_1", "f8"),
        ("x_power_2", "f8"),
        ("x_lasting", "f8"),  # the least
        ("x_highest", "f8"),
        ("d_power_1", "f8"),
        ("d_power_2", "f8"),
        ("d_level", "f8"),  # the highest that has lasted, fading
        # The default eps
        ("x_level", "f8"),  # the power that x has shown
        ("x_known", "f8"),  # what that was when this period began
        ("x_useful", "f8"),  # x's power when the weights last did good
        ("x_before", "f8"),  # the level before it was lowered, or 0
        ("d_limit", "f8"),  # the power of a sample of d that brings it back
        ("quiet", "?"),
        ("stretch", "f8"),  # x's energy in the present stretch, and the last two
        ("stretch_1", "f8"),
        ("stretch_2", "f8"),
        ("given", "?"),  # the user set the weights, and they have not yet been judged over a period
        ("excused", "f8"),  # e's energy in this period when the weights were last discarded
        # The guard. Its powers are of suspect samples
        ("peak", "f8"),  # of d or the good weights' error, fading quickly
        ("shock", "f8"),  # d's highest since the last calm period
        ("highest", "f8"),  # d's three highest, fading slowly
        ("second", "f8"),
        ("recurring", "f8"),
        ("strikes", "i8"),
        ("suspected", "?"),
        ("unstable", "?"),  # one has had a step beyond the limit, since the last calm period
        ("jolted", "?"),  # or a spike in its regressor
        ("diverged_at", "i8"),
        ("stopped", "?"),
        ("caution", "i8"),  # calm periods to wait before the step is free again
        ("patience", "i8"),  # what `caution` starts from
        ("strain", "f8"),  # positive if the steps asked for in this period were unsafe on the whole
        ("ceiling", "f8"),
        *DETECTOR,
        ("reporting", "?"),  # whether every period is logged, for the user's alerts
    ],
    align=True,
)
"""The scalars that change."""

READING = np.dtype(
    [
        *((name, "i8") for name in ("kind", "member", "count", "onset")),
        *((name, "f8") for name in ("rise", "novelty", "mse", "reduction_db", "accuracy", "skipped_share")),
    ]
)
"""An entry in the detector's log. The first is a heading: how many follow, and whose turn it is in a bank."""

D_CENTRE, D_SUM, E_SUM = range(3)  # the rows of `sums`


class State(NamedTuple):
    """Every array is flat."""

    plan: Array
    progress: Array
    setup: Array  # the rule's, as bytes
    schedule: Array
    held: Array  # the delay: a ring of samples as they came
    line: Array  # the recent inputs
    sums: Array  # for each output
    learned: Array
    candidate: Array  # `learned` when this period began
    good: Array  # the last candidate that went through a period unharmed


class Scratch(NamedTuple):
    live: Array  # whether each sample can be learned from
    measured: Array
    mu: Array
    d: Array
    work: Array
    intact: Array  # whether each sample's regressor is free of stand-ins
    log: Array  # of `READING`. Its reader empties it


@inlined
def power(value: complex) -> float:
    return (value * value.conjugate()).real


@inlined
def at(index: int) -> np.uintp:
    """An index known not to be negative, which spares the wrap-around that would stop vectorising."""
    return np.uintp(index)


@kernel
def copy(source: Array, start: int, target: Array, to: int, count: int) -> None:
    """Forwards, so the two may overlap if `to` is the lower."""
    for i in range(count):
        target[at(to + i)] = source[at(start + i)]


@kernel
def fill(target: Array, start: int, count: int, value: float) -> None:
    for i in range(count):
        target[at(start + i)] = value


@summing
def energy(values: Array, start: int, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += power(values[at(start + i)])
    return total


@inlined
def any_beyond(values: Array, start: int, count: int, largest: float) -> bool:
    beyond = False
    for i in range(count):
        beyond |= not power(values[at(start + i)]) <= largest * largest
    return beyond


@inlined
def flag_whole_rows(flags: Array, values: Array, columns: int, largest: float) -> None:
    """Set each row's flag to whether none of its values is missing."""
    limit = largest * largest
    for i in range(flags.size):
        flags[i] = (
            power(values[at(i if columns == 1 else i * columns)]) <= limit
        )  # the first form is vectorised
    for column in range(1, columns):
        for i in range(flags.size):
            flags[i] &= power(values[at(column + i * columns)]) <= limit
