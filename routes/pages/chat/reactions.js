// A visitor's thumbs on a reply, and the agent's reactions to the visitor's message.

import { enqueue } from "./outbox.js";
import { element, iconButton, label, settings } from "./page.js";

const THUMBS = { helpful: "👍", unhelpful: "👎" };

export function drawReaction({ by, reactions = [] }) {
  if (by !== "visitor" || !reactions.length) return null;
  return element("span", { className: "reaction" }, reactions.join(" "));
}

export function drawThumbs({ record, rateable }) {
  if (!rateable || !settings.feedback) return null;
  const thumbs = Object.entries(THUMBS).map(([name, emoji]) => {
    const made = iconButton("thumb", label(name), () => {
      const removed = made.ariaPressed === "true";
      for (const each of thumbs) each.ariaPressed = String(each === made && !removed);
      enqueue("reactions", { message_id: record, emoji: removed ? null : emoji });
    });
    made.classList.add(name);
    return made;
  });
  return element("span", { className: "thumbs" }, ...thumbs);
}

/** In place, since drawing the reply again would move it under the visitor's hand. */
export function markThumbs(entry, { reactions }) {
  for (const [name, emoji] of Object.entries(THUMBS)) {
    entry.querySelector(`.${name}`)?.setAttribute("aria-pressed", reactions.includes(emoji));
  }
}
