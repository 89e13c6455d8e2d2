// The small parts that every screen is made of.

import { act } from "./actions.js";
import { h } from "./dom.js";
import { fullTime, shortTime } from "./format.js";

const TONES = {
  bad: ["failed", "refused", "down", "broken"],
  warn: ["held", "paused", "manual", "pending", "sending"],
  good: ["done", "delivered", "listening", "selected"],
};

export { toast } from "./actions.js";

export function button(label, action, attributes = {}) {
  const onclick = () => act(element, action);
  const element = h("button", { type: "button", onclick, ...attributes }, label);
  return element;
}

export const moreButton = (label, action) => button(label, action, { hidden: true, class: "more" });

export function badge(state, label = state) {
  const tone = Object.keys(TONES).find((each) => TONES[each].includes(state)) ?? "plain";
  return h(`span.badge.${tone}`, null, label);
}

/** Someone else's words, set apart so that their direction marks cannot reorder ours. */
export const theirs = (text) => h("bdi", null, text);
export const time = (at) => h("time", { datetime: at, title: fullTime(at) }, shortTime(at));
export const muted = (...text) => h("span.muted", null, text);
export const empty = (text) => h("p.empty", null, text);
export const row = (...children) => h("div.row", null, children);
export const json = (value) =>
  h("pre", null, typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const heading = (title, ...tools) =>
  h("header.heading", null, h("h1", null, title), row(tools));
export const field = (label, control) => h("label.field", null, h("span", null, label), control);
export const input = (attributes) =>
  h("input", { autocomplete: "off", spellcheck: "false", ...attributes });

/** `options` are values, or [value, label] pairs. */
export function select(label, options, value, onchange) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onchange?.(event.target.value) },
    pairs.map(([each, text]) => h("option", { value: each, selected: each === value }, text)),
  );
}

export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return h(
    "dl.facts",
    null,
    given.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );
}

export function table(label, columns, body) {
  const head = h(
    "thead",
    null,
    h(
      "tr",
      null,
      columns.map((name) => h("th", { scope: "col" }, name)),
    ),
  );
  return h(
    "div.table",
    { tabindex: 0, role: "group", "aria-label": label },
    h("table", null, head, body),
  );
}

/** On a narrow screen a row is stacked, and each cell says which of `columns` it is. */
export const cells = (columns, values) =>
  h(
    "tr",
    null,
    values.map((value, n) => h("td", { "data-label": columns[n] }, h("div", null, value))),
  );

/** The type is never the sender's, so that a saved file cannot run as a page of this origin. */
export function save(name, data) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const saveJson = (name, value) => save(`${name}.json`, JSON.stringify(value, null, 2));
