// What a thread is waiting for, with the way to end each wait.

import { can, get, routePath } from "./api.js";
import { deliveryActions } from "./deliveries.js";
import { h } from "./dom.js";
import { obstacleIn } from "./erasing.js";
import { labelOf } from "./messages.js";
import { badge, button, facts, input, muted, row, theirs, time, toast } from "./widgets.js";

// A turn that ends within a poll or two would only make the page jump.
const WORTH_SHOWING_MS = 2000;
// The second half of a double click must not land on a question that has only just appeared.
const READING_MS = 800;
let firstSeen = {};

export function waitsIn(status) {
  const { question, head_message_id: messageId, blocked_reply: part } = status;
  if (firstSeen.messageId !== messageId) firstSeen = { messageId, at: performance.now() };
  const slow = messageId && performance.now() - firstSeen.at > WORTH_SHOWING_MS;
  const running = status.retry_at
    ? `The turn waits to be tried again: ${status.reason}.`
    : slow && obstacleIn(status);
  return [
    question ? { question, messageId } : running && { running, messageId },
    part?.reason && { part },
  ].filter(Boolean);
}

export function cancelButton(thread, messageId, label) {
  async function cancel() {
    const { cancelled } = await thread.post("thread/cancel", { message_id: messageId });
    toast(cancelled ? "Cancelled." : "It had already ended.");
    await thread.refresh();
  }
  return can("operate") && button(label, cancel, { class: "small" });
}

/** The notice stays after its reader has moved on, so it names the thread. */
async function sayWhoWasFirst(thread, { question, messageId }) {
  const record = await get(`${routePath(thread.route)}/messages/${messageId}`).catch(() => null);
  const closed = record?.closed_questions.find(({ id }) => id === question.id);
  const answer = closed?.outcome === "answered" && theirs(labelOf(closed, closed.answer));
  const why = answer
    ? [theirs(closed.operator ?? "An operator"), " had answered “", answer, "”."]
    : "The question had closed.";
  toast(["Your answer for ", theirs(thread.names[0]), " was not used. ", why], "bad");
}

function answerControls(thread, wait) {
  const { question } = wait;
  async function answer(text) {
    await thread
      .post("thread/answer", { answer: text, question_id: question.id })
      .catch((error) => {
        if (error.code !== "no_question") throw error;
        return sayWhoWasFirst(thread, wait);
      });
    await thread.refresh();
  }
  function answerButton(label, text, attributes) {
    const made = button(label, () => answer(text()), { ...attributes, disabled: true });
    setTimeout(() => (made.disabled = false), READING_MS);
    return made;
  }
  if (question.choices.length)
    // An answer is matched with the labels first, so the label is what names a choice for sure.
    return question.choices
      .map((choice) => labelOf(question, choice))
      .map((label) => answerButton(theirs(label), () => label, { class: "small primary" }));
  const typed = input({ "aria-label": "Your answer" });
  const submit = answerButton("Answer", () => typed.value, { type: "submit", class: "primary" });
  return h("form.row", { onsubmit: (event) => event.preventDefault() }, typed, submit);
}

function readable(field, value) {
  if (field.kind === "boolean" && typeof value === "boolean") return value ? "Yes" : "No";
  return [value]
    .flat()
    .map((each) => labelOf(field, each))
    .join(", ");
}

/** How far the sender has got with a form. */
function drawForm({ fields, values, errors, asking }) {
  function stateOf(field) {
    const [given, error] = [Object.hasOwn(values, field.name), errors[field.name]];
    const value = given ? values[field.name] : null;
    const blank = given && !error ? "skipped" : "not given yet";
    return [
      value === null ? muted(blank) : theirs(readable(field, value)),
      Object.hasOwn(errors, field.name) && [
        " ",
        badge("refused", "not accepted"),
        " ",
        muted(theirs(error)),
      ],
      field.name === asking && [" ", badge("paused", "being asked")],
    ];
  }
  const list = facts(fields.map((field) => [theirs(field.title), stateOf(field)]));
  return [
    h("div.form-so-far", { tabindex: 0, role: "group", "aria-label": "The form so far" }, list),
    errors[""] && h("p", null, theirs(errors[""])),
  ];
}

export function drawWait(thread, wait) {
  const { question, running, part } = wait;
  if (part) {
    const why = h(
      "p",
      null,
      "A reply is waiting to leave: ",
      theirs(part.reason),
      ". Next try ",
      time(part.next_retry_at),
      ".",
    );
    return h(
      "div.notice",
      null,
      why,
      row(deliveryActions(thread.route, () => [part], thread.refresh)),
    );
  }
  const ours = question?.to === "operator";
  const form = question?.form;
  const asks = form ? "The sender is filling in a form: " : "The agent asked the sender: ";
  const text = running ?? [
    h("strong", null, ours ? "The agent asks you: " : asks),
    theirs((form ?? question).text),
  ];
  const controls = ours && can("operate") && answerControls(thread, wait);
  return h(
    "div.notice",
    null,
    h("p", null, text),
    form && drawForm(form),
    row(controls, cancelButton(thread, wait.messageId, "Cancel turn")),
  );
}
