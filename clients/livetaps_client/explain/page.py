"""The report as one HTML page, which needs no network and runs no script."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from livetaps_client.explain.findings import Finding
from livetaps_client.explain.plots import Plot, Section
from livetaps_client.terminal.text import printable

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2026; --faint: #565d68; --paper: #fff; --card: #f3f5f8; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ee; --faint: #a6adb8; --paper: #15181d; --card: #21262e; }
}
body { margin: 0 auto; padding: 1rem 1rem 3rem; max-width: 62rem; font: 1rem/1.5 system-ui, sans-serif;
  color: var(--ink); background: var(--paper); overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; line-height: 1.25; }
h2 { margin: 2.2rem 0 0.4rem; font-size: 1.25rem; }
h3 { margin: 0; font-size: 1rem; }
p, li { max-width: 46rem; }
li { margin-bottom: 0.6rem; }
ul { padding-left: 1.2rem; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0.2rem 1rem; }
dt, figcaption { color: var(--faint); }
dd { margin: 0; }
code { padding: 0.1em 0.3em; border-radius: 4px; background: var(--card); white-space: nowrap; }
pre { padding: 0.8rem 1rem; border-radius: 6px; background: var(--card); white-space: pre-wrap;
  user-select: all; }
pre span { display: inline-block; max-width: 100%; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr));
  gap: 1.5rem 2.5rem; }
figure { margin: 0; break-inside: avoid; }
figcaption { font-size: 0.93rem; }
svg { display: block; width: 100%; height: auto; }
svg text { fill: currentColor !important; }
"""


def page(
    title: str,
    facts: Iterable[tuple[str, str]],
    findings: Iterable[Finding],
    commands: Sequence[str],
    sections: Iterable[Section],
) -> str:
    listed = (
        f"<li><b>{_text(f.headline)}</b> {_text(f.evidence)} {_with_flags(f.remedy)}</li>" for f in findings
    )
    lines = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
        """style-src 'unsafe-inline'">""",
        f"<title>{_text(title)}</title>\n<style>{_STYLE}</style>\n<main>\n<h1>{_text(title)}</h1>",
        "<p>A filter weighs the recent samples of the input x to make y, its guess at the desired signal d. "
        "It learns the weights that leave the least error, e = d − y.</p>",
        "<dl>",
        *(f"<dt>{_text(label)}</dt><dd>{_text(fact)}</dd>" for label, fact in facts),
        "</dl>\n<h2>What was found, and what to do</h2>\n<ul>",
        *listed,
        "</ul>\n<p>To follow this advice, run:</p>",
        "<pre>" + "\n".join(map(_in_words, commands)) + "</pre>",
        *(_section(section) for section in sections if section.plots),
        "</main>\n</html>\n",
    ]
    return "\n".join(lines)


def _section(section: Section) -> str:
    plots = "\n".join(map(_figure, section.plots))
    return f'<h2>{_text(section.title)}</h2>\n<p>{_text(section.lead)}</p>\n<div class="plots">{plots}</div>'


def _figure(plot: Plot) -> str:
    return (
        f'<figure><h3>{_text(plot.title)}</h3><div role="img" aria-label="{_text(plot.title)}">{plot.svg}'
        f"</div><figcaption>{_text(plot.reading)}</figcaption></figure>"
    )


def _with_flags(words: str) -> str:
    return re.sub(r"--[a-z]+( -?[0-9]([0-9.e-]*[0-9])?| auto)?", r"<code>\g<0></code>", _text(words))


def _in_words(command: str) -> str:
    """A browser would break a line after a flag's dashes."""
    return re.sub(r"\S+", r"<span>\g<0></span>", _text(command))


def _text(words: str) -> str:
    return escape(printable(words))
