"""`livetaps analyze`: what the theory says of a recording, and what to do about it."""

import math
import re
import tempfile
import textwrap
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from livetaps.errors import Refused
from livetaps.files import replacing
from livetaps.spec import ALGORITHMS, Spec
from livetaps.spec.keys import TERMS
from livetaps_client.address import Service
from livetaps_client.cli.auto_delay import with_found_delay
from livetaps_client.cli.export import Limit, limit_option, write_recording
from livetaps_client.cli.filter_choice import check_columns, new_spec, open_signals
from livetaps_client.cli.options import FILE, flag_of, given, json_option, service_options, spec_options
from livetaps_client.cli.reporting import filter_notes, note, print_json, progress_bar
from livetaps_client.cli.source import Source, source_options
from livetaps_client.recordings import Signals, check_destination
from livetaps_client.terminal.shell import command_line
from livetaps_client.terminal.text import counted, labelled, named_columns, number, offset_from_x

if TYPE_CHECKING:
    from livetaps.analysis import Analysis
    from livetaps_client.explain.findings import Advice

_REGRESSOR_KEYS = ("taps", "delay", "predict", "bias", "rate", "dtype", *TERMS)
_WIDTH = 100


@click.command()
@partial(source_options, required=False)
@click.option("--report", type=FILE, help="Write a page of plots to this .html file.")
@json_option
@click.option("--stream", metavar="NAME", help="Analyse this stream's recording, in place of a file.")
@limit_option("start", "The stream's first sample or time to take. By default, the oldest that is kept.")
@limit_option("stop", "The stream's sample or time to stop before. By default, its count.")
@service_options
@spec_options
def analyze(
    source: Source,
    report: Path | None,
    as_json: bool,
    stream: str | None,
    start: Limit,
    stop: Limit,
    service: Service,
    **flags: Any,
) -> None:
    """Say what a filter can learn from a recording, and with which settings.

    Files and columns are chosen as for replay. It finds the best fixed filter and the steps that LMS can
    take, tells what stands in the way, and prints the replay command that follows its advice.

    It looks at 32 taps and no offset unless told otherwise. A stream is analysed with its own spec, which
    flags override. With --algorithm lms --mu N, it also judges that step.
    """
    chosen = given(**flags)
    remote = given(start=start, stop=stop, **asdict(service))
    _check_origin(source, stream, remote)
    if report:
        if report.suffix.lower() not in (".html", ".htm"):
            raise Refused(f"the report is a web page, so its name must end in .html, unlike {report}")
        check_destination(report, source.paths)

    with filter_notes(), ExitStack() as stack:
        commands, paths = [], source.paths
        if stream is not None:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "stream.npz")
            span, spec, _ = write_recording(service, stream, copy, start, stop)
            source, chosen = replace(source, paths=[copy]), _over_stream(spec, chosen)
            paths = [_unused_name(stream)]
            taken = {"out": paths[0], "start": span.start, "stop": span.stop}
            commands.append(command_line("export", [stream], remote | taken))
        chosen = _linear(chosen)
        signals = open_signals(source, chosen)
        chosen = with_found_delay(chosen, signals)
        spec = new_spec(chosen, signals)
        check_columns(spec, signals)
        keys = {key: spec[key] for key in ("inputs", "outputs", *_REGRESSOR_KEYS)}
        keys["bias"] = chosen.get("bias", False)

        from livetaps_client.explain.findings import Advice, is_plain_lms

        analysis = _analyse(signals, keys)
        for text in signals.notes:
            note(text)
        advice = Advice(analysis, chosen, lru_cache(1)(partial(_analyse, signals, keys)))
        commands.append(command_line("replay", paths, source.options | advice.keys))
        origin = f"the stream {stream}" if stream else " and ".join(map(str, paths))
        facts = [("recording", origin), *_facts(analysis, signals)]
        if report:
            mu = chosen.get("mu") if is_plain_lms(chosen) else None
            with replacing(report) as draft:
                draft.write_text(_page(analysis, advice, signals, mu, facts, commands), encoding="utf-8")

    if as_json:
        print_json(_results(analysis, advice) | {"command": commands[-1], "commands": commands})
    else:
        click.echo(labelled(facts + ([("wrote", str(report))] if report else [])))
        for finding in advice.findings:
            click.echo(f"\n{finding.headline}\n{_indented(finding.evidence)}\n{_indented(finding.remedy)}")
        click.echo("\n".join(["\nTo follow this advice, run:", *commands]))


def _check_origin(source: Source, stream: str | None, remote: dict[str, Any]) -> None:
    if bool(source.paths) == (stream is not None):
        raise Refused("give either a FILE to analyse, or --stream NAME for a live stream's recording")
    if source.paths and remote:
        raise Refused(
            f"{flag_of(next(iter(remote)))} is for a stream's recording, so leave it out with a file"
        )


def _over_stream(spec: Spec, chosen: Spec) -> Spec:
    """The flags, over what the stream's spec has other than defaults. The columns follow the recording."""
    keys = ALGORITHMS[spec["algorithm"]].keys
    own = {
        name: spec[name]
        for name, key in keys.items()
        if name not in ("inputs", "outputs", "bank") and (name in ("mu", "bias") or spec[name] != key.default)
    }
    if chosen.get("algorithm", spec["algorithm"]) != spec["algorithm"]:
        own = {name: value for name, value in own.items() if name in _REGRESSOR_KEYS}
    if spec["bank"]:
        note(f"the stream is a bank of {spec['bank']:,}; to analyse one member, choose its --x and --d")
    return {"algorithm": spec["algorithm"]} | own | chosen


def _linear(chosen: Spec) -> Spec:
    """The keys, less those of an algorithm that the theory does not describe."""
    if "bank" in chosen:
        raise Refused("a bank's filters are independent: leave --bank out, and choose one's --x and --d")
    algorithm = ALGORITHMS.get(chosen.get("algorithm", "auto"))
    if not algorithm or ("bias" in algorithm.keys and not algorithm.structure):
        return chosen
    note(
        f"the theory is of a linear filter from x to d, so that is analysed in place of {chosen['algorithm']}"
    )
    return {name: value for name, value in chosen.items() if name in _REGRESSOR_KEYS}


def _unused_name(stream: str) -> Path:
    """For the advised export, which must replace no file."""
    stem, number = re.sub(r"\W", "_", stream)[:48], 1
    path = Path(f"{stem}.npz")
    while path.exists():
        number += 1
        path = Path(f"{stem}-{number}.npz")
    return path


def _analyse(signals: Signals, keys: Spec, **changes: Any) -> "Analysis":
    from livetaps.analysis import Analyzer

    analyzer, count = Analyzer(**keys | changes), 0
    with progress_bar(signals.d_file.path.name) as advance:
        for x, d in signals.blocks():
            analyzer.add(*(None if not s.shape[1] else s[:, 0] if s.shape[1] == 1 else s for s in (x, d)))
            count += len(d)
            advance(count / signals.d_file.length)
    return analyzer.result()


def _indented(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


def _results(analysis: "Analysis", advice: "Advice") -> dict[str, Any]:
    names = "wiener offset min_mse eigenvalues spread mu_max mu_suggested delay samples skipped"
    findings = [asdict(finding) for finding in advice.findings]
    return {name: getattr(analysis, name) for name in names.split()} | {"findings": findings}


def _facts(analysis: "Analysis", signals: Signals) -> list[tuple[str, str]]:
    from livetaps_client.explain.findings import figure, removed

    spec, variance = analysis.spec, analysis.d_variance.mean()
    assert spec
    terms = [counted(spec["taps"] or 0, "tap")] + [
        f"{key} {spec[key]}" for key in ("delay", "predict", *TERMS) if spec[key] and key != "harmonics"
    ]
    skipped = f", and {analysis.skipped:,} skipped as missing" if analysis.skipped else ""
    share = analysis.min_mse / variance if variance else math.inf
    gain = f"it removes {removed(share)} of d" if share <= 1 else "that is no less than d's variance"
    smallest, largest = analysis.eigenvalues[[0, -1]]
    spread = f"a spread of {figure(analysis.spread)}" if smallest else "so R is singular"
    facts = {
        "x": named_columns(_input_names(signals)) if signals.x_signals else None,
        "d": named_columns(signals.d_names),
        "filter": ", ".join([*terms, "an offset" if spec["bias"] else "no offset"]),
        "samples": f"{analysis.samples:,} with full taps{skipped}",
        "least mse": f"{number(analysis.min_mse)}, from the best fixed (Wiener) filter: {gain}",
        "delay": None if analysis.delay is None else "no lag of d behind x stands out",
        "modes": f"eigenvalues from {number(smallest)} to {number(largest)}, {spread}",
        "lms step": f"{number(analysis.mu_suggested)} is suggested. Gradient search diverges at "
        f"{number(analysis.mu_max)}, and LMS well below that",
    }
    if analysis.delay is not None and analysis.delay_is_clear:
        facts["delay"] = f"{offset_from_x(analysis.delay)}, at the response's peak"
    return list(given(**facts).items())


def _input_names(signals: Signals) -> list[str]:
    return signals.x_names or signals.d_names


def _page(
    analysis: "Analysis",
    advice: "Advice",
    signals: Signals,
    mu: Any,
    facts: list[tuple[str, str]],
    commands: list[str],
) -> str:
    from livetaps_client.explain.page import page
    from livetaps_client.explain.plots import sections
    from livetaps_client.explain.trial import try_lms

    assert analysis.spec
    step = mu if mu and isinstance(mu, float) else analysis.mu_suggested
    trial = try_lms(analysis.spec, step, signals.blocks())
    plots = sections(analysis, advice, trial, _input_names(signals))
    return page("What a filter can learn from this recording", facts, advice.findings, commands, plots)
