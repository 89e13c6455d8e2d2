// What is to happen in a thread later: operators' sends, and the schedules that wake its agent.

import { call, can, routePath } from "./api.js";
import { ask } from "./dialogs.js";
import { h, put } from "./dom.js";
import { shortTime } from "./format.js";
import { steady } from "./live.js";
import { button, muted, theirs, time, toast } from "./widgets.js";

function ofSend(thread, { message_id, answer, answer_files, cards, operator }) {
  async function cancel() {
    const { cancelled } = await thread.post("thread/cancel", { message_id });
    if (cancelled) toast("It will not be sent.");
    else toast("Too late: it has been sent, or someone else has cancelled it.", "bad");
  }
  const words = [
    answer,
    ...cards.map(({ title }) => title),
    ...answer_files.map(({ name }) => name),
  ];
  const about = ["A reply from ", theirs(operator ?? "an operator")];
  return { text: words.filter(Boolean).join(" · ") || "Files", about, cancel };
}

function ofSchedule(thread, { id, route, by, text, cron, zone }) {
  const path = `${routePath(route)}/thread/schedules/${encodeURIComponent(id)}`;
  // An operator can schedule a reply again, but cannot put this back.
  const cancel = () =>
    ask({
      title: "Cancel this schedule?",
      content: [
        h("blockquote", null, h("bdi.clamp", null, text)),
        h("p", null, `The agent is not woken${cron ? " by it again" : ""}, and nobody is told.`),
      ],
      verb: "Cancel the schedule",
      danger: true,
      action: () => call("DELETE", path, { query: { thread_id: thread.id } }),
    });
  const repeats = cron && [". Repeats: ", h("code", null, cron), ` in ${zone}`];
  return { text, about: [`Wakes the agent. Set by the ${by}`, repeats], cancel };
}

export function scheduledList(thread) {
  const [summary, list] = [h("summary"), h("ul")];
  const element = h("details.scheduled", { hidden: true }, summary, list);
  function draw(item) {
    const { text, about, cancel } = (item.kind === "operator" ? ofSend : ofSchedule)(thread, item);
    return h(
      "li",
      null,
      time(item.due_at),
      h("div", null, h("bdi.clamp", null, text), h("small.muted", null, about)),
      can("operate") &&
        button("Cancel", () => cancel().finally(thread.refresh), { class: "small" }),
    );
  }
  const rows = steady(list, draw, (item) => item.id ?? item.message_id);
  function show({ scheduled, schedules }) {
    const all = [...scheduled, ...schedules];
    all.sort((one, other) => Date.parse(one.due_at) - Date.parse(other.due_at));
    element.hidden = !all.length;
    put(summary, `${all.length} scheduled`, all[0] && muted(` next ${shortTime(all[0].due_at)}`));
    rows.show(all);
  }
  return { element, show };
}
