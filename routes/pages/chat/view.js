// What the page shows around the log: the reply being written, unsent messages and the status.

import { drawEntry } from "./bubbles.js";
import { send } from "./composer.js";
import { dropFormDraft } from "./forms.js";
import * as log from "./log.js";
import { enqueue, remove, unsent } from "./outbox.js";
import { button, element, label, settings, ui } from "./page.js";
import { draw } from "./tree.js";

// A second tap this soon was meant for the same turn, whichever has begun since.
const DOUBLE_TAP_MS = 1000;

/** `known` is whether the server has said what the conversation holds, or there is none. */
export const state = { known: false, troubled: new Set(), locked: false };
let [doing, turn, stopped, stoppedAt, draftStands] = ["idle", null, null, 0, false];
/** Messages that the server has taken, and the stream has not yet shown. */
export const taken = new Map();
let pending = new Map();

export function reset(notice) {
  log.clear();
  taken.clear();
  state.troubled.clear();
  [doing, turn, draftStands] = ["idle", null, false];
  ui.progress.textContent = "";
  // Another tab's notice and its change of token may come in either order.
  if (!notice) return;
  ui.notice.replaceChildren(notice.length ? drawEntry({ by: "gateway", blocks: notice }) : "");
}

export function onEvent(name, data, first) {
  if (first) draw(ui.drafted, []);
  if (name === "draft") {
    draw(ui.drafted, data.blocks, data.keep);
    draftStands = true;
  } else if (name === "progress") {
    ui.progress.textContent = data.text;
  } else if (name === "update") {
    const fresh = log.update(data, first);
    // The server withdraws the draft a moment later.
    if (fresh.some(({ key }) => key === `${turn}-reply`)) draftStands = false;
    if (first) ui.progress.textContent = "";
    [doing, turn, state.known] = [data.state, data.turn, true];
    if (doing === "idle") dropFormDraft();
    if (!log.isEmpty()) ui.notice.replaceChildren();
  }
  state.troubled.delete("stream");
  if (name === "update") refresh();
  else showTurn();
}

export function refresh() {
  showPending();
  showTurn();
  const untouched = state.known && log.isEmpty() && !pending.size && !state.locked;
  ui.starters.hidden = !untouched;
  ui.composer.inert = state.locked;
  for (const each of [ui.restart, ui.save, ui.erase]) each.disabled = log.isEmpty();
}

function showTurn() {
  ui.draft.hidden = !(doing === "working" && draftStands && ui.drafted.hasChildNodes());
  ui.typing.hidden = doing !== "working" || !(ui.draft.hidden || ui.progress.textContent);
  if (!turn && document.activeElement === ui.stop) ui.text.focus();
  ui.stop.hidden = !turn;
  ui.stop.ariaDisabled = String(turn === stopped);
  const status = state.troubled.size ? "reconnecting" : doing === "waiting" && "waiting";
  const text = status ? label(status) : "";
  if (ui.status.textContent !== text) ui.status.textContent = text;
  document.body.classList.toggle("troubled", state.troubled.size > 0);
}

function showPending() {
  const arrived = new Set(log.latestBubbles().map(({ sent }) => sent));
  for (const id of taken.keys()) if (arrived.has(id)) taken.delete(id);
  // A press may turn out to do nothing, so it is shown ahead of time only when it is held up.
  const isShown = ({ path, shown = "" }) => path === "messages" || (shown && state.troubled.size);
  const waiting = [...taken.values(), ...unsent().filter(isShown)];
  const bodies = waiting.map(({ body, shown }) => ({ text: shown, ...body }));
  const entry = ({ id, text, files }) =>
    pending.get(id) ?? drawEntry({ by: "visitor", body: text, files }, label("unsent"));
  pending = new Map(bodies.filter(({ id }) => !arrived.has(id)).map((b) => [b.id, entry(b)]));
  for (const [id, node] of pending) node.classList.toggle("unsent", !taken.has(id));
  const nodes = [...pending.values()];
  const children = Array.from(ui.outbox.children);
  if (nodes.length !== children.length || nodes.some((node, at) => node !== children[at])) {
    ui.outbox.replaceChildren(...nodes);
  }
  ui.log.classList.toggle("answered", pending.size > 0);
}

/** After a sign-in the server would take these for new, so those that have arrived must go. */
export function dropArrived(own) {
  const arrived = log.latestBubbles().map(({ sent }) => sent);
  for (const name of own.names()) {
    if (arrived.some((id) => id && name.endsWith(id))) remove({ name }, own);
  }
}

ui.stop.onclick = () => {
  if (turn === stopped || Date.now() - stoppedAt < DOUBLE_TAP_MS) return;
  [stopped, stoppedAt] = [turn, Date.now()];
  enqueue("stops", { turn }, { repeatable: true });
};

if (settings.greeting.length) {
  ui.greeting.append(drawEntry({ by: "agent", blocks: settings.greeting }));
}
for (const text of settings.starters) {
  const onclick = () => {
    ui.scroller.focus();
    send(text);
  };
  ui.starters.append(button({ className: "chip", onclick }, element("bdi", {}, text)));
}
if (settings.logo) {
  const logo = element("img", { src: settings.logo, alt: "" });
  logo.onload = () => ui.logo.replaceChildren(logo);
}
