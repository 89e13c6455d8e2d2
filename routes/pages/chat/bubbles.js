// Building one entry of the conversation.

import { drawCards, drawChoices, drawSuggestions } from "./cards.js";
import { drawFiles } from "./files.js";
import { drawForm } from "./forms.js";
import { element, label } from "./page.js";
import { drawReaction, drawThumbs } from "./reactions.js";
import { draw } from "./tree.js";

// What may stand under a bubble's text, in order. Each is given the bubble as the server sent it,
// and returns an element or null. An entry is drawn again only when its bubble changes.
const PARTS = [drawFiles, drawReaction, drawCards, drawChoices, drawForm, drawSuggestions];

const clock = new Intl.DateTimeFormat(document.documentElement.lang, { timeStyle: "short" });

export function drawEntry(bubble, note = "") {
  const { by, body, blocks, rank } = bubble;
  const words = element("div", { className: "body" }, by === "visitor" && body);
  if (blocks) draw(words, blocks);
  const at = rank && new Date(rank[0] * 1000);
  const time = at && element("time", { dateTime: at.toISOString() }, clock.format(at));
  return element(
    "div",
    { className: `entry ${by}` },
    element("div", { className: "author" }, label(by)),
    words.hasChildNodes() && element("div", { className: "bubble" }, words),
    ...PARTS.map((part) => part(bubble)),
    (time || note) && element("div", { className: "meta" }, time || note, drawThumbs(bubble)),
  );
}
