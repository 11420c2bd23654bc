// One stream: its figures, charts and events.

import { Controls } from "./controls.js";
import { clearCharts, drawCharts } from "./plots.js";
import { brief, byId, compact, decibels, element, notice, power, showState, whole, write } from "./text.js";

const CHOICES = ["member", "output"];

const moment = (t) => new Date(Math.round(1000 * t)).toISOString();

export class StreamView {
  id = "stream";
  pause = 400;
  #name = null;
  #controls;
  #events = null;

  constructor(refresh) {
    this.#controls = new Controls(refresh);
    for (const id of CHOICES) byId(id).oninput = refresh;
  }

  open(name) {
    this.#name = name;
    this.#controls.open(name);
    write(byId("name"), name ?? "");
    byId("details").hidden = true;
    for (const id of CHOICES) byId(id).value = 0;
    clearCharts();
  }

  query() {
    const index = (id) => Math.min(Math.max(Math.trunc(byId(id).value), 0), 2 ** 31);
    return { name: this.#name, member: index("member"), output: index("output") };
  }

  async show({ service, row, absent, stream }) {
    notice(byId("absent"), service.connected ? absent : null);
    showState(byId("state"), row?.state ?? "");
    write(byId("spec"), stream?.description ?? "");
    byId("details").hidden = !stream;
    if (!stream) return;
    notice(byId("advice"), row?.trouble);
    showFacts(stream.stats, row);
    for (const id of CHOICES) {
      byId(id).parentElement.hidden = stream.choices[id] < 2;
      byId(id).max = stream.choices[id] - 1;
      write(byId(id).nextElementSibling, `of 0 to ${whole(stream.choices[id] - 1)}`);
    }
    this.#controls.show(stream, service.connected);
    this.#showEvents(stream.events);
    await drawCharts(stream.charts);
  }

  #showEvents(events) {
    if (this.#events === JSON.stringify(events)) return;
    this.#events = JSON.stringify(events);
    const items = events.toReversed().map(({ at, t, event, message }) => {
      const when = t == null ? "" : ` (${moment(t)})`;
      const item = element("li", "");
      item.append(element("b", event), element("span", ` at sample ${whole(at)}${when}: `, { className: "hint" }), message);
      return item;
    });
    byId("events").replaceChildren(...items);
  }
}

function showFacts(stats, row) {
  const facts = [
    ["Error", power(stats.mse), "The power of the error e. Lower is better."],
    ["Reduction", decibels(stats.reduction_db), "How far e is below d. Higher is better."],
    stats.accuracy != null && ["Accuracy", `${brief(100 * stats.accuracy)}%`, "The share of right answers of late."],
    stats.mu != null && ["Step size μ", brief(stats.mu), "A larger step learns faster; a smaller one settles lower."],
    ["Novelty", brief(stats.novelty), "About 1 or less when nothing is new."],
    ["Samples", compact(stats.count), whole(stats.count)],
    row?.t != null && ["Last sample", moment(row.t).slice(11, 19) + " UTC", moment(row.t)],
    ["Samples/s", compact(row?.speed), "How fast they have arrived of late."],
    stats.skipped > 0 && ["Skipped", compact(stats.skipped), "Samples with a missing value."],
  ];
  const nodes = facts.filter(Boolean).map(([label, value, title]) => {
    const fact = element("div", "", { title });
    fact.append(element("dt", label), element("dd", value));
    return fact;
  });
  byId("facts").replaceChildren(...nodes);
}
