// Draws the dashboard's charts with plotly, in the page's colours.

import { byId, element, fromTemplate, write } from "./text.js";

const PALETTE = ["blue", "orange", "green", "pink", "gold"];
const SIGNALS = { d: "grey", y: "blue", e: "orange", mu: "green" };
const CONFIG = { displayModeBar: false, showTips: false };
const ON_THE_RIGHT = { overlaying: "y", side: "right", showgrid: false, rangemode: "tozero", tickmode: "auto" };
const MOST_LABELS = 6; // of events on a chart; the rest have only their line

const cards = new Map();
let loading = null;

// plotly takes a while to load, and the table does not need it.
const loadPlotly = () =>
  (loading ??= new Promise((onload, reject) => {
    const onerror = () => {
      loading = null;
      reject(new Error("plotly did not load"));
    };
    document.head.append(element("script", "", { src: "plotly.min.js", onload, onerror }));
  }));

// plotly reads its labels as a kind of HTML.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const tone = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export function clearCharts(kept = []) {
  for (const [title, card] of cards) {
    if (kept.includes(title)) continue;
    Plotly.purge(card.querySelector(".plot"));
    card.remove();
    cards.delete(title);
  }
}

export async function drawCharts(charts) {
  await loadPlotly();
  clearCharts(charts.map(({ title }) => title));
  const list = byId("charts");
  charts.forEach(({ title, meaning, wide }, index) => {
    if (!cards.has(title)) cards.set(title, fromTemplate("chart"));
    const card = cards.get(title);
    if (list.children[index] !== card) list.insertBefore(card, list.children[index] ?? null);
    card.classList.toggle("wide", wide);
    write(card.querySelector("h2"), title);
    write(card.querySelector(".hint"), meaning);
  });
  for (const chart of charts) {
    const plot = cards.get(chart.title)?.querySelector(".plot");
    if (!plot || (plot.layout?.width === plot.clientWidth && !inSight(plot))) continue;
    const shown = chart.dated ? withDates(chart) : chart;
    await Plotly.react(plot, shown.traces.map(trace), { ...layout(shown), width: plot.clientWidth, height: plot.clientHeight }, CONFIG);
    await new Promise((resolve) => setTimeout(resolve)); // clicks and keys get their turn between charts
  }
}

// plotly would shift a number to the browser's zone, but takes text as it stands.
function withDates(chart) {
  const date = (milliseconds) => new Date(Math.round(milliseconds)).toISOString().slice(0, -1);
  return {
    ...chart,
    traces: chart.traces.map((each) => ({ ...each, x: each.x.map(date) })),
    marks: chart.marks.map((mark) => ({ ...mark, x: date(mark.x) })),
  };
}

function inSight(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

function trace({ kind, name, x, y, z, colour, signed, right }) {
  const color = tone(SIGNALS[colour] ?? PALETTE[colour]);
  const common = { name: literal(name), x, y, yaxis: right ? "y2" : "y" };
  if (kind === "bars") return { ...common, type: "bar", marker: { color } };
  if (kind === "dots") return { ...common, mode: "markers", marker: { color, size: 4, opacity: 0.7 } };
  if (kind === "line") {
    const line = { color, width: colour === "d" ? 3 : 1.3, dash: right ? "dash" : "solid" };
    return { ...common, mode: x.length > 1 ? "lines" : "markers", line };
  }
  const colorscale = signed
    ? [[0, tone("orange")], [0.5, tone("card")], [1, tone("blue")]]
    : [[0, tone("card")], [1, tone("blue")]];
  const range = signed ? { zmid: 0 } : {};
  return { ...common, type: "heatmap", z, colorscale, ...range, colorbar: { thickness: 8, outlinewidth: 0, xpad: 4 } };
}

function layout(chart) {
  const axis = (title, more) => ({
    title: { text: literal(title), standoff: 6 },
    gridcolor: tone("line"),
    zerolinecolor: tone("line"),
    exponentformat: "SI",
    minexponent: 4,
    ...more,
  });
  const [{ kind, x, y }] = chart.traces;
  const counted = (values) => values.length < 8 && values.every((value, index) => value === values[0] + index) && { dtick: 1 };
  return {
    uirevision: chart.title, // a zoom outlasts updates
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger scrolls the page
    margin: { l: 52, r: chart.y2 ? 52 : 10, t: chart.traces.length > 1 ? 26 : 10, b: 40 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: tone("faint"), family: "system-ui, sans-serif", size: 12 },
    showlegend: chart.traces.length > 1,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", font: { size: 11 } },
    xaxis: axis(chart.x, {
      ...(chart.dated ? { type: "date" } : kind !== "dots" && counted(x)),
      ...(chart.timed && { tickformat: chart.dated ? "" : ",~f", nticks: chart.wide ? 0 : 4 }),
    }),
    yaxis: axis(chart.y, { ...leastHeight(chart), ...(kind === "heat" && counted(y)), ...(chart.square && { scaleanchor: "x" }) }),
    ...(chart.y2 && { yaxis2: axis(chart.y2, { ...ON_THE_RIGHT, color: tone(SIGNALS.mu) }) }),
    shapes: chart.marks.map((mark) => ({
      type: "line", x0: mark.x, x1: mark.x, yref: "paper", y0: 0, y1: 1, line: { color: tone("pink"), width: 1, dash: "dot" },
    })),
    annotations: chart.marks.slice(-MOST_LABELS).map((mark, index) => ({
      x: mark.x, yref: "paper", y: 1, yshift: -14 * (index % 3), xanchor: "right", yanchor: "top", showarrow: false,
      text: literal(mark.label), hovertext: literal(mark.text), font: { color: tone("pink") },
    })),
  };
}

function leastHeight({ traces, least_height }) {
  const values = traces.flatMap(({ y, right }) => (right ? [] : y)).filter((value) => value !== null);
  if (!least_height || !values.length) return {};
  const middle = (Math.min(...values) + Math.max(...values)) / 2;
  return { autorangeoptions: { include: [middle - least_height / 2, middle + least_height / 2] } };
}
