// All streams. The dashboard sorts and searches; only the rows in sight are fetched and drawn.

import { STATES, byId, compact, decibels, element, fromTemplate, power, showState, whole, write } from "./text.js";

const SPARE_ROWS = 10; // on each side, so that scrolling shows no blank
const LEAST_DECIBELS = 12; // a sparkline's height, so that a level error looks level

export class TableView {
  id = "overview";
  pause = 150;
  #choice = { sort: "state", descending: false, state: "", search: "" };
  #rows = new Map();
  #chips = new Map();

  constructor(refresh) {
    const choose = (change) => {
      Object.assign(this.#choice, change);
      byId("scroller").scrollTop = 0;
      refresh();
    };
    for (const state of ["", ...Object.keys(STATES)]) {
      const chip = element("button", "", { className: "badge", title: STATES[state] ?? "" });
      chip.dataset.state = state;
      chip.onclick = () => choose({ state: this.#choice.state === state ? "" : state });
      this.#chips.set(state, byId("states").appendChild(chip));
    }
    for (const column of document.querySelectorAll("[data-sort]")) {
      const { sort } = column.dataset;
      column.onclick = () => choose({ sort, descending: sort === this.#choice.sort && !this.#choice.descending });
    }
    byId("search").oninput = (event) => choose({ search: event.target.value });
    byId("scroller").onscroll = refresh;
  }

  query() {
    const first = Math.max(0, Math.floor(byId("scroller").scrollTop / rowHeight()) - SPARE_ROWS);
    return { ...this.#choice, first, rows: Math.ceil(innerHeight / rowHeight()) + 2 * SPARE_ROWS };
  }

  show({ service, total, states, matching, first, rows }) {
    byId("empty").hidden = total > 0 || !service.connected;
    byId("streams").hidden = total === 0;
    byId("no-match").hidden = matching > 0;
    write(byId("first-command"), `livetaps replay FILE --stream first --to ${shellWord(service.endpoint)}`);
    for (const [state, chip] of this.#chips) {
      const count = state ? (states[state] ?? 0) : total;
      write(chip, state ? `${whole(count)} ${state}` : `All ${whole(count)}`);
      chip.ariaPressed = state === this.#choice.state;
      chip.hidden = !count && state !== this.#choice.state;
    }
    for (const column of document.querySelectorAll("[data-sort]")) {
      if (column.dataset.sort === this.#choice.sort) column.dataset.order = this.#choice.descending ? "down" : "up";
      else delete column.dataset.order;
    }
    this.#place(rows, first, matching);
  }

  // A stream keeps its element, so that an update cannot swallow a click or the keyboard's focus.
  #place(rows, first, matching) {
    const [list, height, before] = [byId("rows"), rowHeight(), this.#rows];
    this.#rows = new Map(rows.map(({ stream }) => [stream, before.get(stream) ?? fromTemplate("row")]));
    for (const [name, node] of before) if (!this.#rows.has(name)) node.remove();
    list.style.height = `${matching * height}px`;
    rows.forEach((row, index) => {
      const node = this.#rows.get(row.stream);
      if (list.children[index] !== node) list.insertBefore(node, list.children[index] ?? null);
      node.style.top = `${(first + index) * height}px`;
      fill(node, row);
    });
  }
}

const shellWord = (text) => (/^[\w:/.@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const rowHeight = () => parseFloat(getComputedStyle(document.documentElement).getPropertyValue("--row"));

function fill(node, row) {
  const part = (selector) => node.querySelector(selector);
  node.href = `#${new URLSearchParams({ stream: row.stream })}`;
  node.title = row.trouble ?? "";
  node.dataset.state = row.trouble && ["steady", "converging", "frozen"].includes(row.state) ? "alert" : row.state;
  node.classList.toggle("trouble", Boolean(row.trouble));
  write(part(".name"), row.stream);
  write(part(".note"), row.trouble ?? `${row.kind} · ${whole(row.count)} samples`);
  showState(part(".badge"), row.state);
  write(part(".speed"), compact(row.speed));
  write(part(".error"), power(row.mse));
  write(part(".reduction"), decibels(row.reduction_db));
  part("polyline").setAttribute("points", sparkline(row.trend));
}

function sparkline(levels) {
  const known = levels.filter((level) => level !== null);
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const scale = 28 / Math.max(high - low, LEAST_DECIBELS);
  const point = (level, index) => `${(100 * index) / Math.max(levels.length - 1, 1)},${15 - (level - (low + high) / 2) * scale}`;
  return levels.flatMap((level, index) => (level === null ? [] : point(level, index))).join(" ");
}
