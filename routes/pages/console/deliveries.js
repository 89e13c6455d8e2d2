// Replies that have not left.

import { can, get, post, routeNames, routePath } from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { number, threadName } from "./format.js";
import { liveTable } from "./live.js";
import { here, openThread } from "./place.js";
import {
  badge,
  button,
  empty,
  heading,
  muted,
  row,
  select,
  theirs,
  time,
  toast,
} from "./widgets.js";

const STATES = [
  ["", "Failed and held"],
  ["pending", "Waiting to retry"],
  ["discarded", "Discarded"],
];

/** Retry and Discard, for the parts that `findParts` gives when one is pressed. */
export function deliveryActions(route, findParts, refresh) {
  async function decide(verb) {
    for (const part of await findParts())
      await post(`${routePath(route)}/deliveries/${part.id}/${verb}`);
  }
  async function retry() {
    await decide("retry");
    toast("Sending again.");
    await refresh();
  }
  async function discard() {
    const content = h("p", null, "It will never be sent, and later replies stop waiting for it.");
    await ask({
      title: "Discard this reply?",
      content,
      verb: "Discard",
      danger: true,
      action: () => decide("discard"),
    });
    await refresh();
  }
  return (
    can("operate") && [
      button("Retry", retry, { class: "small" }),
      button("Discard", discard, { class: "small" }),
    ]
  );
}

export async function deliveriesScreen(signal) {
  const routes = await routeNames();
  if (!routes.length) return [heading("Deliveries"), empty("This key reaches no route.")];
  const place = { route: here().route ?? routes[0] };
  let status = "";
  const { element, refresh } = liveTable(signal, {
    label: "Deliveries",
    none: "No replies here.",
    readPage: (page) => get(`${routePath(place.route)}/deliveries`, { ...page, status }, signal),
    columns: {
      Queued: (part) => time(part.queued_at),
      Thread: (part) =>
        button(theirs(threadName(part.thread_id)), () => openThread({ ...part, ...place }), {
          class: "link",
        }),
      Reply: (part) => h("bdi.clamp", null, part.text ?? muted("No text")),
      State: (part) => [
        badge(part.status),
        " ",
        theirs(part.reason),
        part.next_retry_at && muted(" next try ", time(part.next_retry_at)),
      ],
      Tries: (part) => number(part.attempts),
      Actions: (part) =>
        part.status !== "discarded" && row(deliveryActions(place.route, () => [part], refresh)),
    },
  });
  return [
    heading(
      "Deliveries",
      select("Route", routes, place.route, (route) => {
        Object.assign(place, { route, thread: null });
        refresh();
      }),
      select("State", STATES, status, (chosen) => {
        status = chosen;
        refresh();
      }),
    ),
    element,
  ];
}
