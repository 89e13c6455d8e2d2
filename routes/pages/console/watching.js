// Following the inbox from every screen, for the count in the tab's title and beside its link.

import { get } from "./api.js";
import { number } from "./format.js";

const LONGEST_WAIT_S = 15;
const SHORTEST_PAUSE_MS = 400;
const LONGEST_PAUSE_MS = 5000;
// In an outage the inbox changes all the time, and each look at it costs more.
const ITEMS_A_MS = 4;

/** Has a "change" event when something begins or ends waiting, or is assigned. */
export const inboxNews = new EventTarget();

let [title, total] = ["", 0];

export function setTitle(text = title) {
  title = text;
  document.title = total ? `(${number(total)}) ${title}` : title;
}

function pause(ms, signal) {
  return new Promise((resolve) => {
    setTimeout(resolve, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", resolve);
  });
}

/** A hidden tab holds no call open, since a browser has only six connections to share. */
export async function watchInbox(link) {
  let [version, round] = [null, new AbortController()];
  document.addEventListener("visibilitychange", () => round.abort());
  for (;;) {
    round = new AbortController();
    const query = { limit: 1, version, wait_seconds: !document.hidden && LONGEST_WAIT_S };
    const page = await get("api/inbox", query, round.signal).catch(() => null);
    let restMs = page && !document.hidden ? SHORTEST_PAUSE_MS : LONGEST_PAUSE_MS;
    if (page) {
      total = page.waiting.total;
      link.dataset.count = total ? number(total) : "";
      setTitle();
      if (page.version !== version) {
        inboxNews.dispatchEvent(new Event("change"));
        restMs += total / ITEMS_A_MS;
      }
      version = page.version;
    }
    await pause(Math.min(restMs, LONGEST_PAUSE_MS), round.signal);
  }
}
