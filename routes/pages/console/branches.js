// Moving between the versions of a turn, and making new ones.

import { can } from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { waitsFor } from "./erasing.js";
import { newSendId } from "./outgoing.js";
import { button, field } from "./widgets.js";

const RERUN = "The agent answers again on a new branch, and its new reply is sent.";

const seenOf = ({ handle, revision }) => ({ handle, revision });

/** The group that holds each message. */
export const holders = (groups) =>
  new Map(groups.flatMap((group) => group.messages.map(({ id }) => [id, group])));

/** The door switches one fork at a time, so this takes each fork on the way to the message. */
export async function selectBranch(thread, messageId) {
  let expect = seenOf(thread);
  const { groups, branch_points } = await thread.get("thread/tree");
  const [holder, opensFork] = [
    holders(groups),
    new Set(branch_points.flatMap((at) => at.children)),
  ];
  const openers = [];
  for (let at = holder.get(messageId); at && !at.selected; at = holder.get(at.parent_id)) {
    if (opensFork.has(at.messages[0].id)) openers.unshift(at.messages[0].id);
  }
  for (const message_id of openers) {
    await thread.post("thread/select", { message_id, expect });
    expect = { ...expect, revision: null };
  }
  await thread.refresh();
}

/** The arrows call `turnTo` with a message of the version before or after. */
export function variantArrows({ variant, parent_id }, turnTo) {
  if (!(variant?.count > 1)) return null;
  const arrow = (text, label, to) =>
    button(text, () => turnTo(to), {
      class: "small quiet",
      "aria-label": label,
      "data-id": `${label} ${parent_id}`,
      "data-repeats": true,
      disabled: !to,
    });
  const place = `${variant.index + 1} of ${variant.count}`;
  return h(
    "span.variants",
    null,
    arrow("‹", "Previous version", variant.previous),
    place,
    arrow("›", "Next version", variant.next),
  );
}

function rerunButton(thread, label, door, question) {
  async function rerun() {
    const [{ title, content, body }, id, expect] = [question(), newSendId(), seenOf(thread)];
    await ask({
      title,
      content,
      verb: "Run again",
      action: () => thread.post(door, { ...body(), id, expect }),
      waitsFor: () => waitsFor(thread),
    });
    await thread.refresh();
  }
  return can("operate") && button(label, rerun, { class: "small quiet" });
}

export const editButton = (thread, message_id, text) =>
  rerunButton(thread, "Edit", "thread/edit", () => {
    const box = h("textarea", { rows: 5, required: true, dir: "auto" }, text);
    return {
      title: "Edit this message",
      content: [field("Text", box), h("p", null, `The text is marked as an operator's. ${RERUN}`)],
      body: () => ({ message_id, text: box.value }),
    };
  });

export const regenerateButton = (thread, message_id) =>
  rerunButton(thread, "Regenerate", "thread/regenerate", () => ({
    title: "Regenerate this reply?",
    content: h("p", null, RERUN),
    body: () => ({ message_id }),
  }));
