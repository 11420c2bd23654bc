"""`livetaps tune`: a search for the spec that suits a recording."""

import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from livetaps.errors import Refused, unknown
from livetaps.spec import ALGORITHMS, KEYS, Spec
from livetaps.spec.files import spec_text, write_spec
from livetaps_client.cli.auto_delay import with_found_delay
from livetaps_client.cli.filter_choice import check_columns, new_spec, open_signals
from livetaps_client.cli.options import (
    FILE,
    count_option,
    flag_of,
    given,
    json_option,
    positive_option,
    spec_options,
)
from livetaps_client.cli.reporting import filter_notes, note, print_json, progress_bar
from livetaps_client.cli.source import Source, source_options
from livetaps_client.recordings import Signals, check_destination
from livetaps_client.terminal.specs import setting
from livetaps_client.terminal.text import decibels, labelled, printable
from livetaps_client.tuning.excerpt import Excerpt, Use, first_samples
from livetaps_client.tuning.space import USUAL, Space

if TYPE_CHECKING:
    from livetaps_client.tuning.bench import Bench
    from livetaps_client.tuning.search import Candidate, Search

_FROM_THE_FILE = ("inputs", "outputs", "dtype", "classes", "labels")
_SLIGHT_DB = 0.1


@click.command()
@source_options
@click.option("--out", type=FILE, help="Write the winner to this spec file, such as room.toml.")
@json_option
@positive_option("seconds", "Search for at most this long, compiling aside. 60 by default.", "60")
@count_option("trials", 1 << 30, "Try at most this many filters.")
@count_option("workers", 1024, "Try this many at a time. By default, one on each core.")
@click.option("--ray", metavar="ADDRESS", help="Run the trials on this Ray cluster: auto, or HOST:PORT.")
@count_option("samples", 1 << 40, "Use this many from the start. By default, up to about a million.")
@count_option("most_taps", 1 << 20, "Try no longer filter than this.")
@click.option(
    "--settled", is_flag=True, help="Do not mind a slow start: the filter is going to run for long."
)
@click.option("--frozen", is_flag=True, help="Train on the first half, and score without adapting further.")
@count_option("epochs", 1 << 20, "As --frozen, with this many passes over the first half.")
@click.option(
    "--shuffle/--no-shuffle", default=None, help="Take the rows in random order, as is done for classes."
)
@spec_options
def tune(
    source: Source,
    out: Path | None,
    as_json: bool,
    seconds: float,
    trials: int | None,
    workers: int | None,
    ray: str | None,
    samples: int | None,
    most_taps: int | None,
    settled: bool,
    frozen: bool,
    epochs: int | None,
    shuffle: bool | None,
    **flags: Any,
) -> None:
    """Search algorithms, taps, steps and schedules for the filter that learns d from x best.

    x and d are chosen as for `replay`. Every sample is scored before the filter has learned from it. The
    last quarter of the recording is a test that the search does not see, and gives the reported score.

    Flags of the spec are held fixed, and --algorithm may be a list, such as nlms,rls. --seed also seeds the
    search. Ctrl-C ends it early, and keeps the best so far.

    Use the winner with `replay --spec FILE`, `Client.open(NAME, spec=FILE)`, or `spec = "FILE"` in a config.
    """
    from livetaps_client.tuning.search import Budget, Search

    held, bench_for = given(**flags), _bench_at(ray)
    if out:
        check_destination(out, source.paths)
    named = [name.strip() for name in held.pop("algorithm").split(",")] if "algorithm" in held else []
    seed = held.pop("seed", 0)
    signals = open_signals(source, held | given(algorithm=next(iter(named), None)))
    held = with_found_delay(held, signals)
    specs = _rivals(named, held, signals)
    default = next(iter(specs.values()))
    check_columns(default, signals)

    if shuffle is None:
        shuffle = bool(default.get("classes")) and not _follows_time(default)
    held = _all_held(held, default, shuffle, seed)
    x, d, more = first_samples(signals.blocks(), samples)
    if more and not samples:
        note(f"only the first {len(d):,} samples are used; --samples changes that")
    rows = np.random.default_rng(seed).permutation(len(d)) if shuffle else slice(None)
    excerpt = Excerpt.of(
        x[rows], d[rows], default.get("classes"), Use(settled, frozen or bool(epochs), epochs)
    )

    space = Space(held, default, excerpt, most_taps)
    search, start = Search(space, excerpt, list(specs), bool(named), seed), time.monotonic()
    with filter_notes(), progress_bar("searching") as advance, bench_for(excerpt, workers) as bench:
        ended = search.run(bench, Budget(seconds, trials), advance)
    winner = search.winner()
    if out:
        write_spec(out, winner.keys)
    for text in signals.notes + _cautions(search, winner, ended):
        note(text)
    elapsed = time.monotonic() - start
    if as_json:
        print_json(_report(search, winner, excerpt) | {"ended": ended, "seconds": elapsed})
    else:
        click.echo(_summary(search, winner, excerpt, elapsed, out))
    if ended == "interrupted":
        raise click.exceptions.Exit(128 + signal.SIGINT)


def _bench_at(ray: str | None) -> Callable[[Excerpt, int | None], AbstractContextManager["Bench"]]:
    if ray is None:
        from livetaps_client.tuning.bench import Cores

        return Cores
    from livetaps_client.tuning.ray_bench import nodes_of

    return partial(nodes_of, ray)


def _rivals(named: list[str], held: Spec, signals: Signals) -> dict[str, Spec]:
    """The algorithms to search, each with the spec that `replay` would give it. The first is the default."""
    if "mu" in held and not named:
        new_spec(held, signals)  # which refuses that
    specs, refusals = {}, []
    for name in named or [name for name in USUAL if held.keys() <= ALGORITHMS[name].keys.keys()]:
        if name not in ALGORITHMS:
            raise unknown("algorithm", name, ALGORITHMS)
        if ALGORITHMS[name].reconstructs:
            raise Refused(f"{name} has no d to be scored against, so it cannot be tuned")
        try:
            specs[name] = new_spec(held | {"algorithm": name}, signals)
        except Refused as refusal:
            refusals.append(refusal)
    if refusals and (named or not specs):
        raise refusals[0]
    if not specs:
        flags = ", ".join(map(flag_of, held))
        raise Refused(f"none of {', '.join(USUAL)} takes all of {flags}; leave one out, or give --algorithm")
    return specs


def _follows_time(keys: Spec) -> bool:
    return (keys.get("taps") or 1) > 1 or any(map(keys.get, ("delay", "predict", "tones", "feedback")))


def _all_held(held: Spec, default: Spec, shuffle: bool, seed: int) -> Spec:
    """The flags, and what the recording settles."""
    if shuffle and _follows_time(held):
        raise Refused(
            "--shuffle is for rows that stand alone: one tap, and no delay, predict, tones or feedback"
        )
    settled = {
        key: default[key] for key in _FROM_THE_FILE if default.get(key) not in (None, KEYS[key].default)
    }
    return settled | given(taps=1 if shuffle else None, seed=seed or None) | held


def _cautions(search: "Search", winner: "Candidate", ended: str) -> list[str]:
    cautions = {
        "the search was interrupted, so this is the best so far": ended == "interrupted",
        "the budget ended the search; more --seconds or --trials may find better": ended == "budget",
        "the search's best did worse than the default in the test, so the default stands": (
            winner is not search.ranked()[0]
        ),
        "no filter explains d in the test; `livetaps analyze` may tell why": (
            winner.scores.test_db < _SLIGHT_DB
        ),
    }
    return [text for text, applies in cautions.items() if applies]


def _entry(candidate: "Candidate") -> dict[str, Any]:
    return {"spec": candidate.keys, **asdict(candidate.scores), "work": candidate.work}


def _report(search: "Search", winner: "Candidate", excerpt: Excerpt) -> dict[str, Any]:
    _, validation, test, end = excerpt.bounds
    return _entry(winner) | {
        "default": search.default and _entry(search.default),
        "ranking": [_entry(each) for each in search.ranked()],
        "samples": end,
        "validation": [validation, test],
        "test": [test, end],
        "trials": search.trials,
        "diverged": search.diverged,
    }


def _named(keys: Spec) -> str:
    shown = (f"{k} {setting(v)}" for k, v in keys.items() if k not in ("algorithm", "rate", *_FROM_THE_FILE))
    return ", ".join([keys["algorithm"], *shown])


def _table(search: "Search", winner: "Candidate") -> str:
    """The best of each algorithm, and the default."""
    lines, listed = [f"{'VALIDATION':>10}  {'FROM START':>10}  {'TEST':>10}  {'WORK':>9}  FILTER"], set()
    for each in search.ranked():
        roles = " (winner)" * (each is winner) + " (default)" * (each is search.default)
        if roles or each.keys["algorithm"] not in listed:
            listed.add(each.keys["algorithm"])
            figures = each.scores.validation_db, each.scores.from_start_db, each.scores.test_db
            cells = [f"{'-':>10}" if figure is None else f"{figure:z7.2f} dB" for figure in figures]
            lines.append("  ".join([*cells, f"{each.work:9,}", printable(_named(each.keys)) + roles]))
    return "\n".join(lines)


def _summary(
    search: "Search", winner: "Candidate", excerpt: Excerpt, seconds: float, out: Path | None
) -> str:
    def tested(candidate: "Candidate") -> str:
        accuracy = candidate.scores.test_accuracy
        return decibels(candidate.scores.test_db) + ("" if accuracy is None else f" and {accuracy:.1%} right")

    default = tested(search.default) if search.default else "nothing, since it diverged"
    facts = [
        ("tried", f"{search.trials:,} filters in {seconds:.1f} s, of which {search.diverged:,} diverged"),
        ("winner", _named(winner.keys)),
        ("test", f"{tested(winner)} on the last {excerpt.counts[-1]:,} samples; the default gives {default}"),
    ]
    if out:
        facts.append(("wrote", str(out)))
    lines = map(printable, spec_text(winner.keys).splitlines())
    ending = [] if out else ["\n".join(["# The spec file that --out FILE writes:", *lines])]
    return "\n\n".join([_table(search, winner), labelled(facts), *ending])
