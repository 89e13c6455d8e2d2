// What was said and what became of it: the records, with files and tool calls from the history.

import { can, get, routePath } from "./api.js";
import { deliveryActions } from "./deliveries.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { backwardList, firstItems } from "./live.js";
import {
  AN_EVENT,
  asText,
  byOperator,
  drawDecision,
  drawMessage,
  drawPart,
  EDITOR,
  labelOf,
  partsOf,
  step,
} from "./messages.js";
import { timeline } from "./timeline.js";
import { cancelButton } from "./waiting.js";
import { badge, button, muted, row, theirs, toast } from "./widgets.js";

const PAGE = 30;
const ENTRIES_A_RECORD = 4;
const FURTHEST_SOUGHT = 300;
const OUTCOMES = {
  accepted: "waiting",
  paused: "paused on a question",
  silent: "no reply",
  merged: "answered with a later message",
};
const UNANSWERED = { missed: "not answered", expired: "expired", cancelled: "dropped" };
const STOPPED = ["failed", "held"];

const because = (reason) => reason && muted(theirs(reason));
const senderName = (sender) => sender?.name || sender?.id || "Participant";

/** The history's or, until the turn has ended, those that the record names. */
function filesOf(entry, named, fetchable = false) {
  const stored = entry ? partsOf(entry).filter(({ type }) => type === "media") : [];
  return stored.length
    ? stored
    : named.map((file, n) => ({ ...file, type: "media", attachment: fetchable ? n : null }));
}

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

function drawError({ type, message, traceback }) {
  const text = traceback.includes(message) ? traceback : `${message}\n${traceback}`;
  return step(["Raised ", theirs(type)], h("pre", { dir: "auto" }, text));
}

const tokens = (usage) =>
  usage && muted(`${number(usage.input_tokens)} tokens in, ${number(usage.output_tokens)} out`);

function outcomeOf({ message_id, status, merged_into, reason }, behindQuestion) {
  if (status === "answered") return null;
  if (merged_into && Number(merged_into) < Number(message_id)) return badge("answers the question");
  if (status === "accepted" && behindQuestion) return badge("paused", "added since the question");
  return [badge(status, OUTCOMES[status]), because(reason)];
}

function drawInbound(thread, { record, entry, elsewhere, behindQuestion }) {
  const { message_id: id, status, text, reaction } = record;
  const who = record.text_by === "operator" ? EDITOR : senderName(record.sender);
  const stored = record.history_ids.includes(id) && entry?.kind !== "redacted";
  const said = {
    ...(record.kind === "event" ? AN_EVENT : { side: "theirs", who }),
    id: Boolean(stored || text) && (entry?.id ?? id),
    at: record.accepted_at,
    parts: [...asText(text), ...filesOf(entry, record.files, true)],
    kind: record.kind,
    value: record.value,
    quotes: record.quotes,
    forwarded: record.forwarded,
    reactions: reaction ? [{ emoji: reaction, by: "Agent" }] : [],
    absent: text === null && status !== "refused" ? "Redacted" : "No text",
  };
  return drawMessage(thread, said, {
    notes: [
      outcomeOf(record, behindQuestion),
      tokens(record.usage),
      status === "failed" && retryButton(thread, id),
      record.retracted && badge("cancelled", "unsent by its sender"),
      elsewhere && badge("on another branch"),
    ],
    tools: status === "accepted" && cancelButton(thread, id, "Cancel"),
  });
}

const interimOf = ({ interim, interim_elements }) =>
  interim.map((text, n) => {
    const { files = [], ...elements } = interim_elements?.find(({ place }) => place === n) ?? {};
    // As the history words it, so that the two are seen to be one.
    const lines = [text, ...files.map(({ name }) => `[Sent the file ${name}]`)];
    return { type: "text", text: lines.filter(Boolean).join("\n"), ...elements };
  });

/** What the turn did ahead of its reply. Once it has ended, its interim words are among its steps. */
function drawWork(thread, record, steps, withInterim) {
  const interim = interimOf(record).filter((_, n) => !record.interim_notices.includes(n));
  const drawn = steps.flatMap((entry) =>
    partsOf(entry).flatMap((part) => {
      const n = part.type === "text" ? interim.findIndex(({ text }) => text === part.text) : -1;
      const [shown] = n < 0 ? [part] : interim.splice(n, 1);
      return n < 0 || withInterim ? drawPart(thread, entry.id, shown) : [];
    }),
  );
  const unplaced = withInterim ? interim.map((part) => drawPart(thread, null, part)) : [];
  return [unplaced, drawn, record.error && drawError(record.error)].flat(3).filter(Boolean);
}

function drawReply(thread, { record, at, entry, steps, interim }) {
  const { message_id: id, delivery, status, answer, notice, cards, suggestions } = record;
  const ours = record.kind === "operator";
  const files = filesOf(entry, record.answer_files);
  const before = drawWork(thread, record, steps, interim);
  const stopped = STOPPED.includes(delivery?.status);
  const owed = ours || status === "answered";
  if (!owed && !notice && !before.length && !stopped) return null;
  const state = [delivery && badge(delivery.status), because(delivery?.reason)];
  const said = {
    ...(ours ? byOperator(record.operator) : { side: "ours", who: notice ? "Notice" : "Agent" }),
    id: Boolean(answer || files.length || cards.length) && `${id}-reply`,
    at,
    parts: [...asText(answer ?? notice), ...files],
    cards,
    suggestions,
    reactions: record.feedback.map(({ emoji, sender }) => ({ emoji, by: senderName(sender) })),
    absent: owed && !record.reaction && answer === null && "Redacted",
  };
  const actions =
    stopped && deliveryActions(record.route, () => stoppedParts(record), thread.refresh);
  return drawMessage(thread, said, {
    notes: [
      !stopped && state,
      record.template && badge("template"),
      ours && status === "cancelled" && [badge(status), because(record.reason)],
    ],
    before,
    after: stopped && row(state, actions),
  });
}

function drawQuestion(thread, { at, question, entry }) {
  const { text, choices, outcome } = question;
  const suggestions = choices.map((choice) => ({ label: labelOf(question, choice) }));
  const said = { id: entry?.id, side: "ours", who: "Agent", at, parts: asText(text), suggestions };
  return drawMessage(thread, said, { notes: UNANSWERED[outcome] && badge(UNANSWERED[outcome]) });
}

const DRAWERS = {
  message: drawInbound,
  interim(thread, { record, place, notice }) {
    const parts = [interimOf(record)[place]];
    return drawMessage(thread, { side: "ours", who: notice ? "Notice" : "Agent", parts });
  },
  question: drawQuestion,
  decision(_, { at, question }) {
    const label = labelOf(question, question.answer);
    return drawDecision({ ...question, question: question.text, label, at });
  },
  reply: (thread, moment) => [
    drawReply(thread, moment),
    moment.record.afterwards?.map((text) =>
      drawMessage(thread, { side: "ours", who: "Notice", parts: asText(text) }),
    ),
  ],
};

function drawMoment(thread, moment) {
  const sought = moment.record.message_id === thread.soughtId;
  return h(
    sought ? "li.exchange.sought" : "li.exchange",
    null,
    DRAWERS[moment.what](thread, moment),
  );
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
    return { items: timeline(items, history), more, wanted };
  }
  const { element, load } = backwardList(thread.refresh, {
    page: PAGE,
    read,
    draw: (moment) => drawMoment(thread, moment),
    none: "No records. Messages whose records have expired are under History.",
  });
  async function loadAndSeek() {
    await load();
    if (seeking) element.querySelector(".sought")?.scrollIntoView({ block: "center" });
    seeking = false;
  }
  return { element, load: loadAndSeek };
}
