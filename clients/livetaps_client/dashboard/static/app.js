// Chooses the view from the address, and keeps it fresh. The next picture is asked for only when the last
// is drawn, so a slow page skips pictures and a hidden one costs nothing.

import { Refusal, hasToken, request, setToken } from "./api.js";
import { StreamView } from "./stream.js";
import { TableView } from "./table.js";
import { byId, notice, showState, write } from "./text.js";

let view = null;
let wake = () => {};
let hurried = false;

function refresh() {
  hurried = true;
  wake();
}

const table = new TableView(refresh);
const stream = new StreamView(refresh);

function route() {
  const name = new URLSearchParams(location.hash.slice(1)).get("stream");
  view = name ? stream : table;
  stream.open(name);
  document.title = name ? `${name} · livetaps` : "livetaps";
  refresh();
}

function reveal(id) {
  for (const each of ["login", "overview", "stream"]) byId(each).hidden = each !== id;
}

function showLink(state, problem) {
  showState(byId("link"), state);
  notice(byId("away"), problem);
  document.body.classList.toggle("stale", Boolean(problem));
}

async function update() {
  const address = location.hash;
  const asked = view;
  let picture;
  try {
    picture = await (await request(asked.id, asked.query())).json();
  } catch (error) {
    if (error.code === "token") return logIn();
    const cause = error instanceof Refusal ? error.message : "Is “livetaps dashboard” still running?";
    return showLink("offline", `The dashboard does not answer. ${cause} This page keeps trying.`);
  }
  if (address !== location.hash) return;
  const { endpoint, connected, problem } = picture.service;
  write(byId("endpoint"), endpoint);
  if (connected) showLink("live", null);
  else if (problem) showLink("no service", `The service is away, and this page will carry on when it returns: ${problem}`);
  else showLink("connecting", null);
  reveal(asked.id);
  await asked.show(picture);
}

function logIn() {
  reveal("login");
  showLink("", null);
  byId("wrong-token").hidden = !hasToken();
  byId("token").focus();
  return new Promise((resolve) => {
    byId("login").onsubmit = (event) => {
      event.preventDefault();
      setToken(byId("token").value);
      resolve();
    };
  });
}

addEventListener("hashchange", route);
document.addEventListener("visibilitychange", refresh);
route();
for (;;) {
  hurried = false;
  if (!document.hidden) await update().catch(reportError);
  if (!hurried) {
    await new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, view.pause);
    });
  }
}
