// The menu: a new chat, a copy of the conversation, erasing it, and signing out.

import { focusBox } from "./composer.js";
import { callWithin, fetchBlob } from "./connection.js";
import { complain, confirmed, label, randomId, save, ui } from "./page.js";
import { leave, signOut } from "./session.js";
import { who } from "./visitor.js";

// The gateway waits 15 seconds for an agent to forget, and then answers all the same.
const ERASING_MS = 30_000;

export function showMenu(open) {
  if (!open && ui.menu.contains(document.activeElement)) ui.more.focus();
  ui.menu.hidden = !open;
  ui.more.ariaExpanded = String(open);
}

function item(node, action) {
  node.onclick = async () => {
    showMenu(false);
    complain(null);
    await action().catch(complain);
  };
}

/** Asks, and does nothing if the conversation has become another meanwhile. */
async function agreed(title, warning, yes, className = "") {
  const before = who();
  return (await confirmed(label(title), label(warning), label(yes), className)) && who() === before;
}

item(ui.restart, async () => {
  if (!(await agreed("new_chat", "new_chat_warning", "new_chat"))) return;
  leave();
  focusBox();
});
item(ui.save, async () => {
  const zone = encodeURIComponent(new Intl.DateTimeFormat().resolvedOptions().timeZone);
  const day = new Date().toLocaleDateString("sv");
  save(await fetchBlob(`transcript?zone=${zone}`), `${label("conversation")} ${day}.txt`);
});
// Not by the outbox: it must fail in sight, and not wait to erase what is written later.
item(ui.erase, async () => {
  if (!(await agreed("erase_chat", "erase_warning", "erase", "danger"))) return;
  const response = await callWithin(ERASING_MS, "erasures", { body: { id: randomId() } });
  leave((await response.json()).aside);
  focusBox();
});
item(ui.leave, async () => signOut());

ui.more.onclick = () => showMenu(ui.menu.hidden);
const closeUnlessInside = ({ target }) => {
  if (!ui.menu.contains(target) && !ui.more.contains(target)) showMenu(false);
};
addEventListener("pointerdown", closeUnlessInside);
addEventListener("focusin", closeUnlessInside);
addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (ui.menu.hidden || !step) return;
  event.preventDefault();
  const items = Array.from(ui.menu.querySelectorAll("button:enabled:not([hidden])"));
  const at = items.indexOf(document.activeElement);
  items.at(at < 0 ? Math.min(step, 0) : (at + step) % items.length)?.focus();
});
