// Deleting and erasing, and what to do when something is in the way.

import { post } from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { count, shortTime } from "./format.js";
import { theirs, toast } from "./widgets.js";

const REQUESTED = "Erasure requested. Its receipt will be under Receipts.";

const isObstacle = (error) => error.status === 409 || error.status === 503;

/** What a thread is waiting for, in a sentence. */
export function obstacleIn(status) {
  if (status.question)
    return `A turn is paused until the ${status.question.to} answers its question.`;
  if (status.queue_depth) {
    return `The agent has ${count(status.queue_depth, "message")} to answer, since ${shortTime(status.waiting_since)}.`;
  }
  return status.lane_holder ? "Another send or deletion holds the thread." : null;
}

export const waitsFor = (thread) => thread.get("thread/status").then(obstacleIn, () => null);

/** Offers an erasure request in place of a step that the thread refused. */
export const offerErasure = (thread) => async (error) => {
  if (!isObstacle(error) || error.code === "thread_deleted") return null;
  const obstacle = await waitsFor(thread);
  const offer =
    "Try again later, or request an erasure: it stops whatever is running, deletes the whole thread and leaves a receipt.";
  return {
    content: [obstacle && h("p", null, obstacle), h("p", null, offer)],
    verb: "Request erasure",
    async action() {
      await post("api/erasures", { route: thread.route, thread_id: thread.id });
      toast(REQUESTED);
    },
  };
};

export function deleteThread(thread) {
  const name = h("strong", null, theirs(thread.names.join(" · ")));
  return ask({
    title: "Delete this thread?",
    content: h(
      "p",
      null,
      "The messages, files and state of ",
      name,
      " are erased, with the agent's memory of them. This cannot be undone.",
    ),
    verb: "Delete",
    danger: true,
    action: async () =>
      toast(`Deleted, with ${count((await thread.delete(thread.handle)).removed, "record")}.`),
    recover: offerErasure(thread),
    waitsFor: () => waitsFor(thread),
  });
}

export function redact(thread, messageIds, text) {
  return ask({
    title: "Redact this message?",
    content: [
      text && h("blockquote", null, h("bdi.clamp", null, text)),
      h(
        "p",
        null,
        "It is erased from the transcript and the agent's memory, with its files. A copy that was delivered stays with its reader. This cannot be undone.",
      ),
    ],
    verb: "Redact",
    danger: true,
    action: async () => {
      await thread.post("thread/redact", { message_ids: messageIds });
      toast("Redacted.");
    },
    recover: offerErasure(thread),
    waitsFor: () => waitsFor(thread),
  });
}

/** `subject` is `{person_id}` or `{address, candidate}`. */
export function erase(subject, name) {
  return ask({
    title: "Erase everything about them?",
    content: h(
      "p",
      null,
      "Every thread of ",
      h("strong", null, theirs(name)),
      " is deleted, with their state, their links and what they wrote in groups. This cannot be undone.",
    ),
    verb: "Erase",
    danger: true,
    action: async () => {
      await post("api/erasures", subject);
      toast(REQUESTED);
    },
  });
}
