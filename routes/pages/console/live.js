// Keeping a screen fresh while it is in view.

import { h, put, sync } from "./dom.js";
import { button, cells, empty, table } from "./widgets.js";

const PAGE = 50;
const LARGEST_PAGE = 1000;

/**
 * Run `load` now and then every `seconds`, never twice at once, until `signal` aborts.
 * A costly run returns how many such pauses should follow it.
 * `refresh()` resolves after a run that began after the call. `trouble` says why one failed.
 */
export function poll(signal, seconds, load) {
  const trouble = h("div", { role: "alert" });
  let timer;
  let latest = Promise.resolve();
  async function run() {
    clearTimeout(timer);
    if (signal.aborted) return;
    let pauses = 1;
    try {
      pauses = (await load()) ?? 1;
      put(trouble);
    } catch (error) {
      const text = `${error.message} What is shown may be out of date.`;
      if (!signal.aborted && trouble.textContent !== text)
        put(trouble, h("p.notice.bad", null, text));
    }
    timer = setTimeout(refreshIfSeen, pauses * seconds * 1000);
  }
  const refresh = () => (latest = latest.then(run));
  const refreshIfSeen = () => document.hidden || refresh();
  document.addEventListener("visibilitychange", refreshIfSeen, { signal });
  refresh();
  return { refresh, trouble };
}

/** The first `wanted` items of a list. All are read again, so an erased one leaves the screen. */
export async function firstItems(readPage, wanted) {
  const items = [];
  let cursor = null;
  for (let calls = Math.ceil(wanted / PAGE); calls > 0 && items.length < wanted; calls--) {
    const page = await readPage({ cursor, limit: Math.min(wanted - items.length, LARGEST_PAGE) });
    items.push(...page.items);
    cursor = page.next_cursor;
    if (!cursor) break;
  }
  return { items, more: Boolean(cursor) };
}

/** A list that follows a paged door, with a button for more. */
export function liveList(signal, { into, readPage, draw, none, seconds = 5 }) {
  let wanted = PAGE;
  const nothing = Object.assign(empty(none), { hidden: true });
  const more = button(
    "Show more",
    () => {
      wanted += PAGE;
      return refresh();
    },
    {
      hidden: true,
      class: "more",
    },
  );
  const { refresh, trouble } = poll(signal, seconds, async () => {
    const found = await firstItems(readPage, wanted);
    signal.throwIfAborted();
    sync(into, found.items, draw);
    nothing.hidden = found.items.length > 0 || found.more;
    more.hidden = !found.more;
  });
  return { refresh, footer: [nothing, more, trouble] };
}

/** `columns` maps each heading to what it shows of an item. */
export function liveTable(signal, { label, columns, readPage, none, seconds = 5 }) {
  const into = h("tbody");
  const draw = (item) => cells(Object.values(columns).map((show) => show(item)));
  const { refresh, footer } = liveList(signal, { into, draw, readPage, none, seconds });
  return {
    refresh,
    element: h("div.card", null, table(label, Object.keys(columns), into), footer),
  };
}

/** Gives a signal for each new content of one place, and aborts the one before. */
export function succession(parent) {
  let current;
  return () => {
    current?.abort();
    current = new AbortController();
    return AbortSignal.any([parent, current.signal]);
  };
}
