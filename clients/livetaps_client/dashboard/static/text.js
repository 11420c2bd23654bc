// Numbers and names as a person reads them. Users' text reaches the page through textContent alone.

export const byId = (id) => document.getElementById(id);
export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

export const element = (tag, textContent, properties = {}) =>
  Object.assign(document.createElement(tag), { textContent, ...properties });

// Text that is unchanged is left alone, so that it stays selected.
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function notice(node, text) {
  write(node, text ?? "");
  node.hidden = !text;
}

export const STATES = {
  diverged: "The filter blew up.",
  damaged: "Its files cannot be read.",
  silent: "Its samples have stopped arriving.",
  skipping: "Its samples arrive, but their values are missing.",
  changed: "The system that it models has changed.",
  converging: "It is still learning.",
  frozen: "It filters, but does not learn.",
  steady: "It has learned, and its error is level.",
};

export function showState(badge, state) {
  write(badge, state);
  badge.dataset.state = state;
  badge.title = STATES[state] ?? "";
}

const known = (format) => (value) => (Number.isFinite(value) ? format(value).replace("-", "−") : "–");
export const whole = known(new Intl.NumberFormat("en").format);
export const compact = known(new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format);
export const brief = known((value) => String(Number(value.toPrecision(3))));
export const decibels = known((value) => `${value.toFixed(1)} dB`);
export const power = (value) => decibels(10 * Math.log10(value));
