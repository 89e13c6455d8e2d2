// The path that the agent remembers, and its other branches. Looking at one changes nothing.

import { can } from "./api.js";
import { editButton, regenerateButton, selectBranch, variantArrows } from "./branches.js";
import { h, sync } from "./dom.js";
import { backwardList } from "./live.js";
import { drawDecision, drawMessage, listIn, saidIn, textIn } from "./messages.js";
import { button, row } from "./widgets.js";

const PAGE = 60;

/** The end of the line that goes on from a message, by way of whatever was written last. */
function endOfLine(groups, messageId) {
  let end = messageId;
  const reached = new Set();
  for (const { parent_id, messages } of groups) {
    const ids = messages.map(({ id }) => id);
    if (!ids.includes(messageId) && !reached.has(parent_id)) continue;
    end = ids.at(-1);
    for (const id of ids) reached.add(id);
  }
  return end;
}

export function historyView(thread) {
  let at = null;
  const banner = h("div", { role: "status" });
  const lookAt = (end) => {
    at = end;
    return thread.refresh();
  };

  async function turnTo(messageId) {
    const { groups } = await thread.get("thread/tree");
    const onPath = groups.some(
      (group) => group.selected && group.messages.some(({ id }) => id === messageId),
    );
    await lookAt(onPath ? null : endOfLine(groups, messageId));
  }
  function toolsFor({ id, kind, role, metadata }, said) {
    if (kind !== "message" || said.side === "ours.operator") return null;
    if (role !== "user") return id.endsWith("-reply") && regenerateButton(thread, id);
    return !id.includes("-answer") && !metadata?.kind && editButton(thread, id, textIn(said.parts));
  }
  function draw(entry) {
    const said = saidIn(entry);
    const extras = { notes: variantArrows(entry, turnTo), tools: toolsFor(entry, said) };
    // They are noted on the reply that they led to or, if there was none, on the request.
    const decisions = listIn(entry.metadata, "operator_answers").map(drawDecision);
    const drawn = [decisions, drawMessage(thread, said, extras)];
    return h("li.exchange", null, entry.role === "user" ? drawn.reverse() : drawn);
  }
  function drawBanner(end) {
    const select = () => selectBranch(thread, end).then(() => lookAt(null));
    const actions = row(
      can("operate") && button("Select this branch", select),
      button("Back to the selected one", () => lookAt(null)),
    );
    return h(
      "div.notice",
      null,
      h("p", null, "This is not the branch that the agent goes on from."),
      actions,
    );
  }
  async function read(limit) {
    const page = await thread.get("thread/history", { at, limit });
    thread.revision = page.revision;
    sync(banner, at ? [at] : [], drawBanner);
    return { items: page.entries, more: Boolean(page.cursor) };
  }
  const none = "The history is empty.";
  const view = backwardList(thread.refresh, { page: PAGE, read, draw, none });
  view.element.append(banner);
  return view;
}
