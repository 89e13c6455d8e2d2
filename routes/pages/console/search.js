// Searching a route's threads.

import { post, routePath } from "./api.js";
import { h, put, sync } from "./dom.js";
import { count } from "./format.js";
import { button } from "./widgets.js";

const CALLS_AT_A_TIME = 20;
const HITS_AT_A_TIME = 50;

/** A call searches one stretch, so this goes on for a while and then lets the operator decide. */
export function searchResults(signal, { route, mode, search }, draw) {
  const [list, progress, hits] = [h("ul"), h("p.empty", { role: "status" }), new Map()];
  const cursors = new Map([
    ["addresses", null],
    ["messages", null],
  ]);
  const isWanted = (hit) => mode !== "paused" || hit.asking;

  function show() {
    sync(list, [...hits.values()], draw);
    put(progress, `${count(hits.size, "thread")} found${cursors.size ? " so far" : ""}.`);
  }
  async function searchStretch(within, cursor) {
    const body = {
      text: search,
      mode: mode && mode !== "paused" ? mode : null,
      within,
      cursor,
      limit: HITS_AT_A_TIME,
    };
    const page = await post(`${routePath(route)}/search`, body, signal);
    for (const hit of page.items.filter(isWanted))
      if (!hits.has(hit.thread_id)) hits.set(hit.thread_id, hit);
    if (page.next_cursor) cursors.set(within, page.next_cursor);
    else cursors.delete(within);
    sync(list, [...hits.values()], draw);
  }
  async function goOn() {
    const enough = hits.size + HITS_AT_A_TIME;
    put(progress, "Searching…");
    try {
      for (let calls = 0; calls < CALLS_AT_A_TIME && cursors.size && hits.size < enough; calls++) {
        for (const [within, cursor] of [...cursors]) await searchStretch(within, cursor);
      }
      show();
    } catch (error) {
      put(progress, error.message);
    }
    further.hidden = !cursors.size;
  }
  const further = button("Search further back", goOn, { hidden: true, class: "more" });
  goOn();
  return { content: [list, progress, further], refresh() {} };
}
