// An open thread: its heading, its three views, what it waits for, and the reply box.

import { notYet } from "./actions.js";
import { can, threadDoors } from "./api.js";
import { composer } from "./composer.js";
import { ask, show } from "./dialogs.js";
import { h, put, sync } from "./dom.js";
import { deleteThread } from "./erasing.js";
import { exportThread } from "./exporting.js";
import { threadName } from "./format.js";
import { historyView } from "./history.js";
import { poll } from "./live.js";
import { teamPanel } from "./notes.js";
import { forgetDesk } from "./outgoing.js";
import { scheduledList } from "./scheduled.js";
import { remembered } from "./tab.js";
import { transcriptView } from "./transcript.js";
import { treeView } from "./tree.js";
import { drawWait, waitsIn } from "./waiting.js";
import { badge, button, facts, row, theirs, toast } from "./widgets.js";

const VIEWS = { Transcript: transcriptView, History: historyView, Tree: treeView };

const last = remembered("view", { handle: null, view: "" });

function showDetails(status) {
  return show(
    "About this thread",
    facts([
      ["Id", h("code", null, theirs(status.thread_id))],
      ["Link", h("code", null, location.href)],
      ["Name in logs", h("code", null, status.digest)],
      ["Open messages", String(status.queue_depth)],
      ["Lane", status.lane_holder ? `held by a ${status.lane_holder}` : "free"],
    ]),
  );
}

/** Each direction has a key of its own, so that two operators who press one cannot undo it. */
function modeControl(thread, mode, asked) {
  const manual = mode === "manual";
  async function setMode(question) {
    asked(manual ? "agent" : "manual");
    const expect = {
      handle: thread.handle,
      mode,
      question_id: manual ? null : (question?.id ?? ""),
    };
    await thread.setMode(manual ? "agent" : "manual", expect).finally(thread.refresh);
    toast(manual ? "The agent answers again." : "You have the thread. The agent stays silent.");
  }
  function change() {
    const { question } = thread.status;
    if (manual || !question) return setMode();
    const effect = "Taking over ends that turn with no answer. What it asked to do is not done.";
    return ask({
      title: "Take over, and drop the question?",
      content: [
        h("p", null, `The agent is waiting for the ${question.to} to answer:`),
        h("blockquote", null, h("bdi.clamp", null, question.text)),
        h("p", null, effect),
      ],
      verb: "Take over",
      danger: true,
      action: () => setMode(question),
    });
  }
  return button(manual ? "Hand back" : "Take over", change, {
    "data-key": manual ? "M" : "m",
    "data-id": "mode",
    class: manual ? "mode" : "mode primary",
  });
}

function modeSwitch(thread) {
  const element = h("span");
  let wanted;
  function draw(mode) {
    const byAnother = element.firstChild && mode !== wanted;
    const control = modeControl(thread, mode, (asked) => (wanted = asked));
    wanted = null;
    return byAnother ? notYet(control) : control;
  }
  return { element, show: (mode) => can("operate") && sync(element, [mode], draw) };
}

/** `events` tell its pane that it has `changed`, that it is `gone`, or to `close`. */
export function drawThread(signal, { route, id, handle, soughtId }, events) {
  const title = h("h2");
  /** @type {any} */
  const thread = {
    ...threadDoors(route, id, signal),
    signal,
    soughtId,
    handle,
    /** As it was last read. */
    status: null,
    /** The id of the newest record on the screen, in a view that shows records. */
    seen: null,
    /** That of the history on the screen, in a view that shows it. */
    revision: null,
    /** Whom it is with, as the heading says. */
    names: [],
    refresh() {
      events.changed();
      return refresh();
    },
    name(name) {
      const names = [name, threadName(id)].filter((each, n, all) => each && each !== all[n - 1]);
      thread.names = names;
      sync(title, names, theirs);
    },
  };
  const [state, waits] = [h("span.state"), h("div.waiting", { "aria-live": "polite" })];
  const [mode, scheduled] = [modeSwitch(thread), scheduledList(thread)];
  const scroller = h("div.view", { tabindex: 0, role: "region", "aria-label": "Messages" });
  const team = teamPanel(thread);
  let view;

  function gone() {
    forgetDesk(handle);
    team.show({ handle: null });
    events.gone();
  }
  async function readStatus() {
    // A person's thread has no name left once they are erased.
    const [status] = await Promise.all([thread.get("thread/status"), team.load()]).catch(
      (error) => {
        if (error.status !== 404) throw error;
        return [];
      },
    );
    if (status?.handle !== handle) return gone();
    thread.status = status;
    sync(state, [status.mode], (now) =>
      badge(now, now === "manual" ? "An operator answers" : "The agent answers"),
    );
    team.show(status);
    mode.show(status.mode);
    scheduled.show(status);
    sync(waits, waitsIn(status), (wait) => drawWait(thread, wait));
  }
  const { refresh, trouble } = poll(signal, 1.5, async () => {
    await Promise.all([readStatus(), view.load()]);
  });

  function turnTo(name) {
    Object.assign(last, { handle, view: name });
    thread.seen = null;
    view = VIEWS[name](thread);
    for (const tab of tabs) tab.ariaPressed = String(tab.textContent === name);
    put(scroller, view.element);
  }
  const tabs = Object.keys(VIEWS).map((name, n) => {
    function choose() {
      turnTo(name);
      refresh();
    }
    return button(name, choose, { "data-key": n + 1 });
  });
  turnTo(last.handle === handle && !soughtId ? last.view : "Transcript");
  thread.name(null);

  const quiet = { class: "quiet" };
  const head = h(
    "div.thread-head",
    null,
    button("‹", events.close, { class: "quiet back", "aria-label": "Back to the list" }),
    title,
    row(
      button("Details", async () => showDetails(await thread.get("thread/status")), quiet),
      button("Export", () => exportThread(thread), quiet),
      can("write") && button("Delete", async () => (await deleteThread(thread)) && gone(), quiet),
    ),
    mode.element,
  );
  async function sent(record) {
    thread.seen &&= String(Math.max(thread.seen, record.message_id));
    await thread.refresh();
    scroller.scrollTop = 0;
  }
  return [
    head,
    h("div.tabs", null, tabs, state),
    team.element,
    trouble,
    scroller,
    team.failed,
    waits,
    scheduled.element,
    can("operate") && composer(thread, sent),
  ];
}
