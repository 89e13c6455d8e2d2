// An open thread: its heading, its three views, what it waits for, and the reply box.

import { can, threadDoors } from "./api.js";
import { composer } from "./composer.js";
import { show } from "./dialogs.js";
import { h, put, sync } from "./dom.js";
import { deleteThread } from "./erasing.js";
import { exportThread } from "./exporting.js";
import { threadName } from "./format.js";
import { historyView } from "./history.js";
import { poll } from "./live.js";
import { teamPanel } from "./notes.js";
import { transcriptView } from "./transcript.js";
import { treeView } from "./tree.js";
import { drawWait, waitsIn } from "./waiting.js";
import { badge, button, facts, theirs, toast } from "./widgets.js";

const VIEWS = { Transcript: transcriptView, History: historyView, Tree: treeView };

function showDetails(status) {
  return show(
    "About this thread",
    facts([
      ["Id", h("code", null, theirs(status.thread_id))],
      ["Name in logs", h("code", null, status.digest)],
      ["Open messages", String(status.queue_depth)],
      ["Lane", status.lane_holder ? `held by a ${status.lane_holder}` : "free"],
    ]),
  );
}

function modeControl(thread, mode) {
  const manual = mode === "manual";
  async function change() {
    await thread.setMode(manual ? "agent" : "manual");
    toast(manual ? "The agent answers again." : "You have the thread. The agent stays silent.");
    await thread.refresh();
  }
  return button(manual ? "Hand back" : "Take over", change, {
    "data-key": "m",
    "data-id": "mode",
    class: manual ? null : "primary",
  });
}

/** `events` tell its pane that it has `changed`, that it is `gone`, or to `close`. */
export function drawThread(signal, { route, id: threadId, handle, soughtId }, events) {
  const thread = {
    ...threadDoors(route, threadId, signal),
    signal,
    soughtId,
    handle,
    refresh() {
      events.changed();
      return refresh();
    },
  };
  const [state, control, waits] = [
    h("span.state"),
    h("span"),
    h("div.waiting", { "aria-live": "polite" }),
  ];
  const scroller = h("div.view", { tabindex: 0, role: "region", "aria-label": "Messages" });
  const team = teamPanel(thread);
  let view;
  const { refresh, trouble } = poll(signal, 1.5, async () => {
    const [status] = await Promise.all([thread.get("thread/status"), view.load(), team.load()]);
    team.show(status);
    if (status.handle !== handle) return events.gone();
    sync(state, [status.mode], (mode) =>
      badge(mode, mode === "manual" ? "An operator answers" : "The agent answers"),
    );
    if (can("operate")) sync(control, [status.mode], (mode) => modeControl(thread, mode));
    sync(waits, waitsIn(status), (wait) => drawWait(thread, wait));
  });

  const tabs = Object.keys(VIEWS).map((name, n) =>
    button(
      name,
      () => {
        turnTo(name);
        return refresh();
      },
      { "data-key": n + 1 },
    ),
  );
  function turnTo(name) {
    view = VIEWS[name](thread);
    for (const tab of tabs) tab.ariaPressed = String(tab.textContent === name);
    put(scroller, view.element);
  }
  turnTo("Transcript");

  const head = h(
    "div.thread-head",
    null,
    button("‹", events.close, { class: "quiet back", "aria-label": "Back to the list" }),
    h("h2", null, theirs(threadName(threadId))),
    button("Details", async () => showDetails(await thread.get("thread/status")), {
      class: "quiet",
    }),
    button("Export", () => exportThread(thread), { class: "quiet" }),
    can("write") &&
      button("Delete", async () => (await deleteThread(thread)) && events.gone(), {
        class: "quiet",
      }),
    control,
  );
  const toEnd = () => (scroller.scrollTop = 0);
  return [
    head,
    h("div.tabs", null, tabs, state),
    team.element,
    trouble,
    scroller,
    team.failed,
    waits,
    can("operate") && composer(thread, toEnd),
  ];
}
