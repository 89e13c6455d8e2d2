// What a thread is waiting for, with the way to end each wait.

import { can, get, routePath } from "./api.js";
import { deliveryActions } from "./deliveries.js";
import { h } from "./dom.js";
import { obstacleIn } from "./erasing.js";
import { button, input, row, theirs, time, toast } from "./widgets.js";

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
  const why =
    closed?.outcome === "answered"
      ? [theirs(closed.operator ?? "An operator"), " had answered “", theirs(closed.answer), "”."]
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
    return question.choices.map((choice) =>
      answerButton(theirs(choice), () => choice, { class: "small primary" }),
    );
  const typed = input({ "aria-label": "Your answer" });
  const submit = answerButton("Answer", () => typed.value, { type: "submit", class: "primary" });
  return h("form.row", { onsubmit: (event) => event.preventDefault() }, typed, submit);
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
  const text = running ?? [
    h("strong", null, ours ? "The agent asks you: " : "The agent asked the sender: "),
    theirs(question.text),
  ];
  const controls = ours && can("operate") && answerControls(thread, wait);
  return h(
    "div.notice",
    null,
    h("p", null, text),
    row(controls, cancelButton(thread, wait.messageId, "Cancel turn")),
  );
}
