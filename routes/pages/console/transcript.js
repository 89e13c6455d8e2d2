// What was said and what became of it: the records, with files and tool calls from the history.

import { can, get, routePath } from "./api.js";
import { deliveryActions } from "./deliveries.js";
import { h } from "./dom.js";
import { drawFile } from "./files.js";
import { number } from "./format.js";
import { backwardList, firstItems } from "./live.js";
import {
  absent,
  bubble,
  drawEntry,
  drawParts,
  EDITOR,
  message,
  partsOf,
  redactButton,
  textOf,
} from "./messages.js";
import { cancelButton } from "./waiting.js";
import { badge, button, muted, row, theirs, toast } from "./widgets.js";

const PAGE = 30;
const ENTRIES_A_RECORD = 4;
const FURTHEST_SOUGHT = 300;
const OUTCOMES = {
  accepted: "waiting",
  paused: "paused",
  silent: "no reply",
  merged: "answered with a later message",
};
const STOPPED = ["failed", "held"];

const isStep = (entry) =>
  partsOf(entry).some(({ type }) => type.startsWith("tool_") || type === "reasoning");
const filesOf = (entry) => (entry ? partsOf(entry).filter(({ type }) => type === "media") : []);
const because = (reason) => reason && muted(theirs(reason));

async function stoppedParts({ route, message_id }) {
  const { items } = await get(`${routePath(route)}/deliveries`, { message_id });
  if (!items.length) throw new Error("This reply is no longer held up.");
  return items.reverse();
}

function retryButton(thread, messageId) {
  async function retry() {
    await thread.post("thread/retry", { message_id: messageId });
    toast("The turn is back in line.");
    await thread.refresh();
  }
  return can("operate") && button("Retry turn", retry, { class: "small" });
}

const drawError = ({ type, message, traceback }) =>
  h(
    "details.step",
    null,
    h("summary", null, "Raised ", theirs(type)),
    h("pre", { dir: "auto" }, traceback.includes(message) ? traceback : `${message}\n${traceback}`),
  );

const tokens = (usage) =>
  usage && muted(`${number(usage.input_tokens)} tokens in, ${number(usage.output_tokens)} out`);

function inbound(thread, record, entry, elsewhere) {
  const { message_id: id, status, text, sender } = record;
  const files = filesOf(entry).length ? filesOf(entry) : record.files;
  const writer =
    record.text_by === "operator" ? EDITOR : sender?.name || sender?.id || "Participant";
  const stored = record.history_ids.includes(id) && entry?.kind !== "redacted";
  return message({
    side: "theirs",
    who: record.kind === "event" ? "Event" : writer,
    at: record.accepted_at,
    notes: [
      status !== "answered" && [badge(status, OUTCOMES[status]), because(record.reason)],
      tokens(record.usage),
      status === "failed" && retryButton(thread, id),
      elsewhere && badge("plain", "on another branch"),
    ],
    tools: [
      status === "accepted" && cancelButton(thread, id, "Cancel"),
      (stored || text) && redactButton(thread, id, text),
    ],
    body:
      text || files.length
        ? [bubble(text), files.map((file) => drawFile(thread, id, file))]
        : absent(text === null && status !== "refused" ? "Redacted" : "No text"),
  });
}

function outbound(thread, record, entry, steps) {
  const { message_id: id, delivery, status, kind } = record;
  const [text, byOperator] = [record.answer ?? record.notice, kind === "operator"];
  const content = [bubble(text), entry && drawParts(thread, entry, filesOf(entry))]
    .flat()
    .filter(Boolean);
  const before = [
    // Once the turn has ended, a model's interim words are among its steps.
    record.interim.filter((said) => !steps.some((step) => textOf(step) === said)).map(bubble),
    steps.map((step) => drawParts(thread, step)),
    record.error ? drawError(record.error) : [],
  ].flat();
  if (!content.length && !before.length && !byOperator && status !== "answered") return null;
  const stopped = STOPPED.includes(delivery?.status);
  const state = [delivery && badge(delivery.status), because(delivery?.reason)];
  return message({
    side: byOperator ? "ours.operator" : "ours",
    who: byOperator ? "Operator" : record.notice ? "Notice" : "Agent",
    at: record.closed_at,
    notes: [!stopped && state, byOperator && status === "cancelled" && badge(status)],
    tools: record.answer && redactButton(thread, `${id}-reply`, text),
    body: [
      before,
      content.length ? content : (byOperator || status === "answered") && absent("Redacted"),
      stopped &&
        row(
          state,
          deliveryActions(record.route, () => stoppedParts(record), thread.refresh),
        ),
    ],
  });
}

function exchange(thread, { record, entries, elsewhere }) {
  const id = record.message_id;
  const [own, reply] = [id, `${id}-reply`].map((wanted) =>
    entries.find((entry) => entry.id === wanted),
  );
  const between = entries.filter((entry) => entry !== own && entry !== reply);
  return h(
    id === thread.soughtId ? "li.exchange.sought" : "li.exchange",
    null,
    record.kind !== "operator" && inbound(thread, record, own, elsewhere),
    between.filter((entry) => !isStep(entry)).map((entry) => drawEntry(thread, entry)),
    outbound(thread, record, reply, between.filter(isStep)),
  );
}

function exchanges(records, history) {
  const byId = new Map(history.entries.map((entry) => [entry.id, entry]));
  const readFrom = history.cursor ? parseInt(history.entries[0].id, 10) : 0;
  const said = records.filter(({ kind, closed_at }) => kind !== "operator" || closed_at);
  return said.toReversed().map((record) => {
    // Versions are the History view's business, and would redraw a message that has not changed.
    const entries = record.history_ids
      .filter((id) => byId.has(id))
      .map((id) => ({ ...byId.get(id), variant: null }));
    return {
      record,
      entries,
      elsewhere:
        record.history_ids.length > 0 && !entries.length && Number(record.message_id) > readFrom,
    };
  });
}

/** The name that its one participant goes by. A group has none. */
function nameIn(records) {
  const senders = records.map(({ sender }) => sender).filter((sender) => sender?.id);
  const alone = senders.every(({ id }) => id === senders[0].id);
  return alone && senders.find(({ name }) => name)?.name;
}

export function transcriptView(thread) {
  let seeking = Boolean(thread.soughtId);
  async function read(wanted) {
    const [{ items, more }, history] = await Promise.all([
      firstItems((page) => thread.get("transcript", { ...page, order: "newest" }), wanted),
      thread.get("thread/history", { limit: wanted * ENTRIES_A_RECORD }),
    ]);
    const short = seeking && more && Number(items.at(-1).message_id) > Number(thread.soughtId);
    if (short && wanted < FURTHEST_SOUGHT) return read(wanted * 3);
    // A poll that left before the operator's own reply must not take this back.
    thread.seen = String(Math.max(thread.seen, items[0]?.message_id ?? 0));
    thread.name(nameIn(items));
    return { items: exchanges(items, history), more, wanted };
  }
  const { element, load } = backwardList(thread.refresh, {
    page: PAGE,
    read,
    draw: (each) => exchange(thread, each),
    none: "No records. Messages whose records have expired are under History.",
  });
  async function loadAndSeek() {
    await load();
    if (seeking) element.querySelector(".sought")?.scrollIntoView({ block: "center" });
    seeking = false;
  }
  return { element, load: loadAndSeek };
}
