// One message, as the transcript and the history both draw it. Each makes a `Said` of what it has.

import { can } from "./api.js";
import { drawElements } from "./cards.js";
import { h } from "./dom.js";
import { redact } from "./erasing.js";
import { drawFile } from "./files.js";
import { badge, button, json, muted, row, theirs, time } from "./widgets.js";

/**
 * `side` is "theirs", "ours", "ours.operator" or "aside". `parts` are the history's. `absent`
 * stands in when there is nothing else to show. Without an `id` it cannot be redacted.
 * @typedef {{id?: string | false, side: string, who: string, at?: string, parts: any[],
 *   kind?: string, value?: string, quotes?: any[], forwarded?: boolean, cards?: any[],
 *   suggestions?: any[], reactions?: {emoji: string, by: string}[], absent?: string | false}} Said
 */

const ROLES = { user: "Participant", assistant: "Agent", tool: "Tool", system: "System" };
const KINDS = { press: "pressed a button", reaction: "reacted" };

export const EDITOR = "Operator, for the participant";

/** A choice of a question or of a form's field, in the words that its reader is shown. */
export const labelOf = ({ choices, labels }, choice) =>
  labels[choices.indexOf(choice)] ?? String(choice);
export const asText = (text) => (text ? [{ type: "text", text }] : []);
export const partsOf = ({ content }) =>
  typeof content === "string" ? asText(content) : (content ?? []);
export const textIn = (parts) =>
  parts
    .filter(({ type }) => type === "text")
    .map(({ text }) => text)
    .join("\n");
export const byOperator = (name) => ({ side: "ours.operator", who: name ?? "Operator" });
export const AN_EVENT = { side: "aside", who: "Event" };

/** A program that uses the history as a library may put anything in an entry's metadata. */
export const listIn = (metadata, key) =>
  Array.isArray(metadata?.[key])
    ? metadata[key].filter((each) => each?.constructor === Object)
    : [];

function authorOf({ role, metadata }) {
  if (metadata?.kind === "event") return AN_EVENT;
  if (role === "user") {
    const name = metadata?.name ?? metadata?.sender ?? ROLES.user;
    return { side: "theirs", who: metadata?.by === "operator" ? EDITOR : name };
  }
  if (metadata?.by === "operator") return byOperator(metadata.operator);
  return { side: role ? "ours" : "theirs", who: ROLES[role] ?? "Message" };
}

/** @returns {Said} */
export function saidIn(entry) {
  const { id, kind, metadata, timestamp } = entry;
  return {
    ...authorOf(entry),
    id: kind !== "redacted" && id,
    at: timestamp,
    parts: partsOf(entry),
    kind: metadata?.kind,
    value: metadata?.value,
    quotes: listIn(metadata, "quoted"),
    cards: listIn(metadata, "cards"),
    suggestions: listIn(metadata, "suggestions"),
    absent: { redacted: "Redacted", removed: "Removed by its sender" }[kind] ?? "No text",
  };
}

export const step = (summary, content) =>
  h("details.step", null, h("summary", null, summary), content);

export function drawPart(thread, messageId, part) {
  switch (part.type) {
    case "text":
      return [part.text && h("p.bubble", { dir: "auto" }, part.text), drawElements(part)];
    case "media":
      return drawFile(thread, messageId, part);
    case "tool_call":
      return step(["Called ", theirs(part.name)], json(part.arguments));
    case "tool_result":
      return step(part.is_error ? "The tool failed" : "Result", json(part.output));
    default:
      return step("Reasoning", json(part.text));
  }
}

function redactButton(thread, messageId, text) {
  async function run() {
    await redact(thread, [messageId], text);
    await thread.refresh();
  }
  return can("write") && button("Redact", run, { class: "small quiet" });
}

const drawQuote = ({ text, name, ours }) =>
  h(
    "blockquote.quote",
    null,
    h("bdi.who", null, ours ? "Our message" : (name ?? "Someone")),
    h("bdi.clamp", null, text ?? "Its text is not known."),
  );

const drawReaction = ({ emoji, by }) => h("span.badge", null, theirs(emoji), " ", theirs(by));

/**
 * `notes` and `tools` go in its byline, `before` and `after` round its content.
 * @param {any} thread
 * @param {Said} said
 * @param {{notes?: unknown, tools?: unknown, before?: unknown, after?: unknown}} extras
 */
export function drawMessage(thread, said, { notes, tools, before, after } = {}) {
  const { id, side, who, at, parts, kind = "", value, quotes, reactions } = said;
  const text = textIn(parts);
  const content = [parts.map((part) => drawPart(thread, id, part)), drawElements(said)];
  const byline = row(
    h("bdi.who", null, who),
    side === "ours.operator" && who !== "Operator" && muted("operator"),
    KINDS[kind] && muted(KINDS[kind]),
    at && time(at),
    said.forwarded && badge("forwarded"),
    notes,
    h("span.tools", null, tools, id && redactButton(thread, id, text)),
  );
  return h(
    `div.message.${side}`,
    { "data-kind": KINDS[kind] && kind },
    byline,
    before,
    quotes?.map(drawQuote),
    content.flat(3).some(Boolean)
      ? content
      : said.absent && h("p.bubble.absent", null, said.absent),
    kind === "press" && value && value !== text && h("code.clamp.muted", null, theirs(value)),
    reactions?.length && row(reactions.map(drawReaction)),
    after,
  );
}

/** What came of a question to the operators. The participant has seen none of it. */
export function drawDecision(decision) {
  const { question, answer, label = answer, operator, outcome = "answered", at = null } = decision;
  const ending = {
    answered: [
      h("bdi.who", null, operator ?? "An operator"),
      " answered ",
      h("strong", null, theirs(label)),
    ],
    expired: "Nobody answered in time",
  };
  return h(
    "div.decision",
    null,
    h("p", null, muted("The agent asked the team: "), theirs(question)),
    h("p", null, ending[outcome] ?? "It was dropped with no answer", " ", at && time(at)),
  );
}
