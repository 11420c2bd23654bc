// Changing a stream, and downloading its weights.

import { Refusal, request } from "./api.js";
import { byId, element, write } from "./text.js";

export class Controls {
  #name = null;
  #stream = null;
  #shownStep = null;
  #refresh;

  constructor(refresh) {
    this.#refresh = refresh;
    const onSubmit = (id, act) => {
      byId(id).onsubmit = (event) => {
        event.preventDefault();
        act();
      };
    };
    onSubmit("step", () => this.#change({ mu: byId("mu").value }, `The step size is now ${byId("mu").value}.`));
    onSubmit("download", () => this.#attempt(() => this.#download()));
    byId("schedule").onchange = ({ target }) => (byId("mu").value = this.#stream.schedules[target.value]);
    byId("freeze").onclick = () => {
      const frozen = !this.#stream.stats.frozen;
      this.#change({ frozen }, frozen ? "Frozen: it goes on filtering, but does not learn." : "It is learning again.");
    };
    byId("reset").onclick = () => byId("confirm").showModal();
    byId("keep").onclick = () => byId("confirm").close();
    byId("really-reset").onclick = () => {
      byId("confirm").close();
      this.#change({ reset: true }, "The filter was reset.");
    };
  }

  open(name) {
    this.#name = name;
    this.#shownStep = null;
    byId("confirm").close();
    write(byId("outcome"), "");
  }

  show(stream, connected) {
    this.#stream = stream;
    offer(byId("schedule"), Object.keys(stream.schedules));
    offer(byId("format"), stream.formats);
    byId("changes").disabled = stream.read_only || !connected;
    byId("read-only").hidden = !stream.read_only;
    byId("step").hidden = stream.step === null;
    write(byId("freeze"), stream.stats.frozen ? "Unfreeze" : "Freeze");
    // What is being typed stays, unless the step itself has changed.
    if (stream.step !== null && stream.step !== this.#shownStep) {
      byId("mu").value = this.#shownStep = stream.step;
      byId("schedule").value = stream.step.includes(":") ? stream.step.split(":")[0] : "constant";
    }
  }

  #change(body, done) {
    return this.#attempt(() => request("change", { name: this.#name }, { body, seconds: 30 }).then(() => done));
  }

  async #download() {
    const response = await request("weights", { name: this.#name, format: byId("format").value }, { seconds: 600 });
    const { name, notes } = JSON.parse(response.headers.get("Livetaps-Download"));
    const href = URL.createObjectURL(await response.blob());
    element("a", "", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    return `Downloaded ${[name, ...notes].join("; ")}.`;
  }

  async #attempt(act) {
    const name = this.#name;
    const tell = (textContent, className) => name === this.#name && Object.assign(byId("outcome"), { textContent, className });
    tell("Working…", "hint");
    try {
      tell(await act(), "");
    } catch (error) {
      const refused = error instanceof Refusal && error.code !== "no_answer";
      tell(refused ? `Refused: ${error.message}` : `This may not have been done: ${error.message}`, "failure");
    }
    this.#refresh();
  }
}

function offer(select, options) {
  if (!select.length) select.append(...options.map((option) => element("option", option)));
}
