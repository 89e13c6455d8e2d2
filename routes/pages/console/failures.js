// The ways out of the inbox for failed turns: one thread's, or all at once.

import { notYet } from "./actions.js";
import { can, post, routePath } from "./api.js";
import { ask } from "./dialogs.js";
import { h, put } from "./dom.js";
import { count } from "./format.js";
import { button, row, toast } from "./widgets.js";

/** Each button acts on the turns that were shown with it, and on none that has failed since. */
export function drawFailed(thread, failed) {
  const [{ route, message_id }] = failed;
  const door = (name, body) =>
    post(`${routePath(route)}/thread/${name}`, { thread_id: thread.id, ...body });
  const here = failed.filter((each) => each.route === route).map((each) => each.message_id);
  const then = (action, news) => async () => {
    await action().finally(thread.refresh);
    toast(news);
  };
  const retry = then(() => door("retry", { message_id }), "The turn is back in line.");
  const dismiss = then(() => door("dismiss", { message_ids: here }), "Dismissed.");
  const many = here.length > 1;
  return h(
    "div.notice.bad",
    null,
    h("p", null, `The agent failed to answer ${count(here.length, "message")}.`),
    can("operate") &&
      row(
        notYet(button(many ? "Run the first again" : "Run it again", retry, { class: "small" })),
        notYet(
          button(many ? "Dismiss them" : "Dismiss it", dismiss, {
            class: "small",
            "data-key": "e",
          }),
        ),
      ),
  );
}

async function retryAll(routes, progress) {
  let [retried, passed] = [0, 0];
  for (const route of routes) {
    let cursor = null;
    do {
      const page = await post(`${routePath(route)}/failures/retry`, { cursor });
      retried += page.message_ids.length;
      passed += page.passed_over.filter(({ code }) => code !== "dismissed").length;
      put(progress, `${count(retried, "turn")} so far…`);
      cursor = page.next_cursor;
    } while (cursor);
  }
  const rest = passed ? ` ${count(passed, "turn")} must be looked at one by one.` : "";
  toast(`${count(retried, "turn")} back in line.${rest}`);
}

async function dismissAll(routes, before) {
  let dismissed = 0;
  for (const route of routes)
    dismissed += (await post(`${routePath(route)}/failures/dismiss`, { before })).dismissed;
  toast(`Dismissed ${count(dismissed, "failed turn")}.`);
}

/** `shownAt` gives the time of the list on the screen. What fails later is not dismissed. */
export function allFailures(routes, shownAt, refresh) {
  const where = routes.length > 1 ? "on all routes" : `on ${routes[0]}`;
  function retry() {
    const progress = h("p.muted", { role: "status" });
    const says = "Each reply is sent. Turns whose sender has been answered since are passed over.";
    return ask({
      title: `Run every failed turn ${where} again?`,
      content: [h("p", null, says), progress],
      verb: "Retry all",
      action: () => retryAll(routes, progress),
    }).then(refresh);
  }
  function dismiss() {
    const before = shownAt();
    return ask({
      title: `Dismiss every failed turn ${where}?`,
      content: h("p", null, "They leave the inbox unanswered, and stay in their transcripts."),
      verb: "Dismiss all",
      danger: true,
      action: () => dismissAll(routes, before),
    }).then(refresh);
  }
  return [
    button("Retry all", retry, { class: "small" }),
    button("Dismiss all", dismiss, { class: "small" }),
  ];
}
