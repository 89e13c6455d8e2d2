// What is to happen in a thread later, with the way to call each off.

import { can } from "./api.js";
import { h, put, sync } from "./dom.js";
import { shortTime } from "./format.js";
import { button, muted, time, toast } from "./widgets.js";

function drawSend(thread, { message_id, due_at, answer, answer_files }) {
  async function cancel() {
    const { cancelled } = await thread.post("thread/cancel", { message_id });
    if (cancelled) toast("It will not be sent.");
    else toast("Too late: it has been sent, or someone else has cancelled it.", "bad");
    await thread.refresh();
  }
  const words = [answer, ...answer_files.map(({ name }) => name)].filter(Boolean).join(" · ");
  return h(
    "li",
    null,
    time(due_at),
    h("bdi.clamp", null, words),
    can("operate") && button("Cancel", cancel, { class: "small" }),
  );
}

export function scheduledList(thread) {
  const [summary, list] = [h("summary"), h("ul")];
  const element = h("details.scheduled", { hidden: true }, summary, list);
  function show({ scheduled }) {
    element.hidden = !scheduled.length;
    const next = scheduled[0] && muted(` next ${shortTime(scheduled[0].due_at)}`);
    put(summary, `${scheduled.length} scheduled`, next);
    sync(list, scheduled, (record) => drawSend(thread, record));
  }
  return { element, show };
}
