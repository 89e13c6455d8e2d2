// Single-key shortcuts. A control claims one with `data-key`, so a key does only what is on offer.

import { show } from "./dialogs.js";
import { h } from "./dom.js";
import { facts } from "./widgets.js";

const OFF = "threadbridge.shortcuts-off";
const TYPED_IN = "input, textarea, select";
const LISTED = [
  ["/", "Search"],
  ["j k", "Next and previous thread"],
  ["r", "Write a reply"],
  ["Ctrl+Enter", "Send it"],
  ["m", "Take over"],
  ["Shift+m", "Hand back"],
  ["q", "Go to the agent's question"],
  ["a", "Assign to me"],
  ["n", "Write a note"],
  ["e", "Dismiss a failed turn"],
  ["f", "In the inbox: all, mine, unassigned"],
  ["1 2 3", "Transcript, history, tree"],
  ["Esc", "Leave a field, clear a search, or close a dialog"],
];

export function showShortcuts(screens) {
  const all = [...LISTED, ...screens.map(({ key, name }) => [`g ${key}`, `Go to ${name}`])];
  const onchange = ({ target }) => localStorage.setItem(OFF, target.checked ? "" : "yes");
  const toggle = h("input", { type: "checkbox", checked: !localStorage.getItem(OFF), onchange });
  return show(
    "Keyboard shortcuts",
    facts(all.map(([keys, does]) => [keys.split(" ").map((key) => h("kbd", null, key)), does])),
    h("label.check", null, toggle, "Use single-key shortcuts"),
  );
}

/** @returns {HTMLElement[]} */
const findAll = (selector) => [...document.querySelectorAll(selector)];

function stepThread(by) {
  const all = findAll(".thread-list li > :is(button, [aria-current])");
  const next = all[all.findIndex((each) => each.ariaCurrent) + by];
  next?.focus();
  next?.click();
}

function leave(field, event) {
  // The browser would clear a search box itself, and with the focus gone would tell nobody.
  event.preventDefault();
  if (field.type === "search") {
    field.value = "";
    field.dispatchEvent(new Event("input"));
  }
  field.closest("[tabindex]")?.focus();
}

export function listenForShortcuts(screens, go) {
  let previous;
  addEventListener("keydown", (event) => {
    // By Shift alone, so that Caps Lock cannot turn one shortcut into another.
    const key = event.shiftKey || event.key?.length !== 1 ? event.key : event.key.toLowerCase();
    const target = /** @type {Element} */ (event.target);
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]"))
      return;
    if (target.matches(TYPED_IN)) {
      if (key === "Escape" && !event.isComposing) leave(target, event);
      return;
    }
    if (localStorage.getItem(OFF)) return;
    const going = previous === "g";
    const screen = going && screens.find((each) => each.key === key);
    const control = findAll("[data-key]").find((each) => each.dataset.key === key);
    previous = key;
    if (screen) go(screen.id);
    else if (going) return;
    else if (key === "j" || key === "k") stepThread(key === "j" ? 1 : -1);
    else if (key === "q") findAll(".waiting[aria-live] :is(input, button)")[0]?.focus();
    else if (control?.matches(TYPED_IN)) control.focus();
    else if (control) event.repeat || control.click();
    else return;
    event.preventDefault();
  });
}
