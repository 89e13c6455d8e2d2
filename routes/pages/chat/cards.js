// Cards, carousels, and the buttons under a reply or a question.

import { enqueue, unsent } from "./outbox.js";
import { button, element, icon, iconButton, label, linkTo, ui } from "./page.js";
import { draw } from "./tree.js";

function press(event, value, shown) {
  // The second half of a double click, or a press that is still on its way.
  if (event.detail > 1 || unsent().some(({ body }) => body.value === value)) return;
  enqueue("presses", { value }, { shown });
  // The button may be about to go. On a phone, the box would bring up the keyboard.
  (event.pointerType === "touch" ? ui.scroller : ui.text).focus();
}

/** A choice or a button has a `value` to send, or a `url` to open. */
function option({ label: text, value, url }, className = "chip") {
  const words = element("bdi", {}, text);
  if (url) return element("a", { className, ...linkTo(url) }, words, icon("link"));
  return button({ className, onclick: (event) => press(event, value, text) }, words);
}

function options(className, all = []) {
  return all.length ? element("div", { className }, ...all.map((each) => option(each))) : null;
}

export const drawChoices = ({ choices }) => options("options", choices);
export const drawSuggestions = ({ suggestions }) => options("options suggestions", suggestions);

function card({ title, blocks, image_url, fields, buttons }) {
  const image = image_url && element("img", { src: image_url, alt: "", loading: "lazy" });
  const missing = () => element("div", { className: "missing" }, icon("picture"));
  if (image) image.onerror = () => image.replaceWith(missing());
  const rows = fields.flatMap(([name, value]) => [
    element("dt", {}, element("bdi", {}, name)),
    element("dd", {}, element("bdi", {}, value)),
  ]);
  return element(
    "div",
    { className: "card", role: "group", ariaLabel: title },
    image,
    element(
      "div",
      { className: "face" },
      element("p", { className: "title" }, title),
      blocks?.length && draw(element("div", { className: "prose" }), blocks),
      rows.length && element("dl", {}, ...rows),
    ),
    ...buttons.map((each) => option(each, "action")),
  );
}

export function drawCards({ cards = [] }) {
  if (cards.length < 2) return cards.length ? card(cards[0]) : null;
  const properties = { className: "track", tabIndex: 0, role: "group", ariaLabel: label("cards") };
  const track = element("div", properties, ...cards.map(card));
  const arrow = (name, step) => {
    const left = () => step * track.firstChild.offsetWidth * (document.dir === "rtl" ? -1 : 1);
    const made = iconButton("next", label(name), () => track.scrollBy({ left: left() }));
    made.classList.add(name);
    return made;
  };
  const [previous, next] = [arrow("previous", -1), arrow("next", 1)];
  const mark = () => {
    const along = Math.abs(track.scrollLeft);
    previous.ariaDisabled = String(along < 4);
    next.ariaDisabled = String(along > track.scrollWidth - track.clientWidth - 4);
  };
  track.onscroll = mark;
  new ResizeObserver(mark).observe(track);
  return element("div", { className: "carousel" }, track, previous, next);
}
