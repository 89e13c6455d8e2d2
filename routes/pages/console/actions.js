// Running what an operator asks for, and telling them how it went. Every button comes through here.

import { session } from "./api.js";
import { h } from "./dom.js";
import { recall, remember } from "./tab.js";

const SHOWN_MS = 4000;
const MOST_FAILURES = 3;
// About as long as it takes to notice that a control is no longer the one that was aimed at.
const NOTICING_MS = 800;

const region = /** @type {HTMLElement} */ (document.getElementById("toast"));
const underWay = new Set();

/** News fades. A failure, whose tone is "bad", stays until it is dismissed. */
export function toast(content, tone = "") {
  const note = h("p", { class: tone }, h("span", null, content));
  const remove = () => note.remove();
  if (tone) note.append(h("button", { "aria-label": "Dismiss", onclick: remove }, "×"));
  else setTimeout(remove, SHOWN_MS);
  for (const old of [...region.children])
    if (!old.className || old.textContent === note.textContent) old.remove();
  if (region.children.length >= MOST_FAILURES) region.children[0].remove();
  region.append(note);
}

/**
 * Run a control's action, unless it is still running. The control stays enabled, so that it keeps
 * the focus. A failure is announced even if the operator has moved on.
 */
export async function act(control, action) {
  if (control.ariaBusy || control.ariaDisabled) return;
  control.ariaBusy = "true";
  underWay.add(control);
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") toast(error.message, "bad");
  } finally {
    control.ariaBusy = null;
    underWay.delete(control);
  }
}

/** For a control that has just taken another's place: a press meant for that one does nothing. */
export function notYet(control) {
  control.ariaDisabled = "true";
  setTimeout(() => (control.ariaDisabled = null), NOTICING_MS);
  return control;
}

export function guardActions() {
  // The second half of a double click lands on whatever the first has put there.
  function dropRepeat(event) {
    if (event.detail < 2 || !event.target.closest("button:not([data-repeats]), a")) return;
    event.stopPropagation();
    event.preventDefault();
  }
  // With its press, which would take the focus back from where the first half has put it.
  for (const type of ["mousedown", "click"]) addEventListener(type, dropRepeat, { capture: true });

  addEventListener("beforeunload", (event) => {
    remember("cut short", (session.changing && [...underWay].at(-1)?.textContent) || null);
    if (document.querySelector("[data-unsaved]")) event.preventDefault();
  });
  const label = recall("cut short");
  remember("cut short", null);
  if (label) toast(`The page was left during “${label}”. Check whether it went through.`, "bad");
}
