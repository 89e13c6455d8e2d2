// Searching a route's threads.

import { get, post, routePath } from "./api.js";
import { h, put } from "./dom.js";
import { count } from "./format.js";
import { poll, steady } from "./live.js";
import { moreButton } from "./widgets.js";

const CALLS_AT_A_TIME = 20;
const HITS_AT_A_TIME = 50;
const CHECKED_AT_A_TIME = 100;

/**
 * A call searches one stretch, so this goes on for a while and then lets the operator decide.
 * A search is costly and is audited, so it is not repeated: the hits are checked instead, and one
 * whose words have been erased leaves the screen.
 */
export function searchResults(signal, { route, filter, search }, draw) {
  const [list, progress, hits] = [h("ul"), h("p.empty", { role: "status" }), new Map()];
  const { show } = steady(list, draw, (hit) => hit.thread_id);
  const cursors = new Map([
    ["addresses", null],
    ["messages", null],
  ]);
  let [searching, checked] = [false, 0];

  const { refresh, trouble } = poll(signal, 3, async () => {
    const [all, standing] = [[...hits.values()], new Map()];
    for (let n = 0; n < all.length; n += CHECKED_AT_A_TIME) {
      const ids = all.slice(n, n + CHECKED_AT_A_TIME).map(({ id }) => id);
      const query = { ...filter, hits: ids.join(), limit: CHECKED_AT_A_TIME };
      const page = await get(`${routePath(route)}/threads`, query, signal);
      for (const thread of page.items) standing.set(thread.thread_id, thread);
    }
    for (const { thread_id } of all) if (!standing.has(thread_id)) hits.delete(thread_id);
    const left = all.filter(({ thread_id }) => standing.has(thread_id));
    show(left.map((hit) => ({ ...hit, ...standing.get(hit.thread_id) })));
    checked = left.length;
    const told = `${count(checked, "thread")} found${cursors.size ? " so far" : ""}.`;
    const text = searching ? "Searching…" : told;
    if (progress.textContent !== text) put(progress, text);
  });

  async function searchStretch(within, cursor) {
    const body = { text: search, mode: filter.mode || null, within, cursor, limit: HITS_AT_A_TIME };
    const page = await post(`${routePath(route)}/search`, body, signal);
    for (const hit of page.items) if (!hits.has(hit.thread_id)) hits.set(hit.thread_id, hit);
    if (page.next_cursor) cursors.set(within, page.next_cursor);
    else cursors.delete(within);
    if (page.items.length) await refresh();
  }
  async function goOn() {
    const enough = checked + HITS_AT_A_TIME;
    searching = true;
    try {
      for (let calls = 0; calls < CALLS_AT_A_TIME && cursors.size && checked < enough; calls++) {
        for (const [within, cursor] of [...cursors]) await searchStretch(within, cursor);
      }
    } finally {
      searching = false;
      further.hidden = !cursors.size;
      await refresh();
    }
  }
  const further = moreButton("Search further back", goOn);
  further.click();
  return { content: [list, progress, further, trouble], refresh };
}
