// A reply's cards and suggestions, as a picture of what the participant was offered. Nothing here
// can be pressed, and no image is fetched, since that would tell its host who is looking.

import { h } from "./dom.js";
import { facts, muted, theirs } from "./widgets.js";

function drawButtons(buttons, label) {
  const draw = ({ label, value, url }) =>
    h("li", { title: url ?? value }, theirs(label), url && muted(" ↗ ", theirs(hostOf(url))));
  return buttons?.length && h("ul.offered", { "aria-label": label }, buttons.map(draw));
}

const hostOf = (url) => (URL.canParse(url) && new URL(url).host) || url;

function drawCard({ title, text, image_url, fields, buttons }) {
  const pairs = Object.entries(fields ?? {}).map(([name, value]) => [theirs(name), theirs(value)]);
  return h(
    "div.card",
    null,
    image_url && h("p.picture", { title: image_url }, "Image at ", theirs(hostOf(image_url))),
    h("strong", null, theirs(title)),
    text && h("p", { dir: "auto" }, text),
    pairs.length && facts(pairs),
    Array.isArray(buttons) && drawButtons(buttons, "Buttons"),
  );
}

/** @param {{cards?: any[], suggestions?: any[]}} reply */
export const drawElements = ({ cards, suggestions }) => [
  cards?.length && h("div.cards", null, cards.map(drawCard)),
  drawButtons(suggestions, "Suggestions"),
];
