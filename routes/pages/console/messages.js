// One message, as the transcript and the history both draw it.

import { can } from "./api.js";
import { h } from "./dom.js";
import { redact } from "./erasing.js";
import { drawFile } from "./files.js";
import { button, json, row, theirs, time } from "./widgets.js";

const ROLES = { user: "Participant", assistant: "Agent", tool: "Tool", system: "System" };

export const EDITOR = "Operator, for the participant";

function authorOf({ role, metadata }) {
  if (metadata?.by === "operator") return role === "user" ? EDITOR : "Operator";
  return ROLES[role] ?? "Message";
}

export const bubble = (text) => text && h("p.bubble", { dir: "auto" }, text);
export const absent = (why) => h("p.bubble.absent", null, why);
export const partsOf = ({ content }) =>
  typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []);
export const textOf = (entry) =>
  partsOf(entry)
    .filter(({ type }) => type === "text")
    .map(({ text }) => text)
    .join("\n");

/** `side` is "theirs", "ours" or "ours.operator". */
export function message({ side, who, at, notes, tools, body }) {
  const byline = row(h("bdi.who", null, who), at && time(at), notes, h("span.tools", null, tools));
  return h(`div.message.${side}`, null, byline, body);
}

export function redactButton(thread, messageId, text) {
  async function run() {
    await redact(thread, [messageId], text);
    await thread.refresh();
  }
  return can("write") && button("Redact", run, { class: "small quiet" });
}

function drawPart(thread, entry, part) {
  const step = (summary, value) =>
    h("details.step", null, h("summary", null, summary), json(value));
  switch (part.type) {
    case "text":
      return bubble(part.text);
    case "media":
      return drawFile(thread, entry.id, part);
    case "tool_call":
      return step(["Called ", theirs(part.name)], part.arguments);
    case "tool_result":
      return step(part.is_error ? "The tool failed" : "Result", part.output);
    default:
      return step("Reasoning", part.text);
  }
}

export const drawParts = (thread, entry, parts = partsOf(entry)) =>
  parts.map((part) => drawPart(thread, entry, part));

/**
 * @param {any} thread
 * @param {any} entry
 * @param {{notes?: unknown, tools?: unknown}} extras
 */
export function drawEntry(thread, entry, { notes, tools } = {}) {
  const live = entry.kind === "message";
  return message({
    side: live && entry.role !== "user" ? "ours" : "theirs",
    who: authorOf(entry),
    at: entry.timestamp,
    notes,
    tools: [
      live && tools,
      entry.kind !== "redacted" && redactButton(thread, entry.id, textOf(entry)),
    ],
    body: live
      ? drawParts(thread, entry)
      : absent(entry.kind === "redacted" ? "Redacted" : "Removed by its sender"),
  });
}
