// Keeping a screen fresh while it is in view.

import { h, put, sync } from "./dom.js";
import { button, cells, empty, moreButton, table } from "./widgets.js";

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

const identityOf = (item) => item.id ?? item.person_id ?? item.thread_id ?? item.name;

/** Stands where a row was, so that the next does not slide under the pointer or the keys. */
function gap(row) {
  const open = row.querySelector("[aria-current]");
  const text = "No longer listed";
  const made = row.cells
    ? h("tr.gone", null, h("td", { colspan: row.cells.length }, text))
    : h("li.gone", null, h("span", { "aria-current": open && "true" }, text));
  made.style.height = `${row.getBoundingClientRect().height}px`;
  return made;
}

/**
 * Draws a list whose rows hold still while it is being worked through: under the pointer nothing
 * moves, and while one row is open the others keep their order. `sort` ends that for once.
 */
export function steady(into, draw, keyOf) {
  /** @type {string[]} */
  let keys = [];
  let latest = new Map();
  const sort = button("Sort again", () => arrange(false), { hidden: true, class: "small sort" });
  function arrange(holding = true) {
    const rows = new Map(keys.map((key, n) => [key, into.children[n]]));
    const pointed = holding && into.matches(":hover") && matchMedia("(hover: hover)").matches;
    const open = holding && keys.find((key) => rows.get(key).querySelector("[aria-current]"));
    const sorted = [...latest.keys()];
    const kept = keys.filter((key) => pointed || key === open || (open && latest.has(key)));
    const held = new Set(kept);
    const ahead = pointed ? 0 : sorted.findIndex((key) => held.has(key));
    keys = [...new Set([...sorted.slice(0, Math.max(ahead, 0)), ...kept, ...sorted])];
    sync(
      into,
      keys.map((key) => ({ key, item: latest.get(key) })),
      ({ key, item }) => (item ? draw(item) : gap(rows.get(key))),
    );
    sort.hidden = !open || keys.filter((key) => latest.has(key)).join() === sorted.join();
  }
  into.addEventListener("pointerleave", () => arrange());
  function show(items, holding) {
    latest = new Map();
    for (const item of items) {
      let key = keyOf(item) ?? JSON.stringify(item);
      while (latest.has(key)) key += "+";
      latest.set(key, item);
    }
    arrange(holding);
  }
  return { show, sort };
}

/**
 * A list that follows a paged door, with a button for more. `keyOf` tells its items apart.
 * `restart` is `refresh` for when a filter has changed.
 */
export function liveList(signal, { into, readPage, draw, none, seconds = 5, keyOf = identityOf }) {
  let [wanted, filters, drawnFor] = [PAGE, 0, 0];
  const nothing = Object.assign(empty(none), { hidden: true });
  const more = moreButton("Show more", () => {
    wanted += PAGE;
    return refresh();
  });
  const { show, sort } = steady(into, draw, keyOf);
  const { refresh, trouble } = poll(signal, seconds, async () => {
    const readFor = filters;
    const found = await firstItems(readPage, wanted);
    signal.throwIfAborted();
    if (readFor !== filters) return;
    show(found.items, drawnFor === filters);
    drawnFor = filters;
    nothing.hidden = found.items.length > 0 || found.more;
    more.hidden = !found.more;
  });
  function restart() {
    [wanted, filters] = [PAGE, filters + 1];
    return refresh();
  }
  return { refresh, restart, footer: [nothing, more, trouble, sort] };
}

/** `columns` maps each heading to what it shows of an item. */
export function liveTable(signal, { label, columns, readPage, none, seconds = 5 }) {
  const into = h("tbody");
  const draw = (item) =>
    cells(
      Object.keys(columns),
      Object.values(columns).map((show) => show(item)),
    );
  const { refresh, restart, footer } = liveList(signal, { into, draw, readPage, none, seconds });
  return {
    refresh,
    restart,
    element: h("div.card", null, table(label, Object.keys(columns), into), footer),
  };
}

/** A view of a thread's newest items. `read(wanted)` gives `{items, more}`, oldest first. */
export function backwardList(refresh, { page, read, draw, none }) {
  let wanted = page;
  const [list, nothing] = [h("ol"), Object.assign(empty(none), { hidden: true })];
  const earlier = moreButton("Show earlier", () => {
    wanted += page;
    return refresh();
  });
  async function load() {
    const found = await read(wanted);
    wanted = found.wanted ?? wanted;
    sync(list, found.items, draw);
    [earlier.hidden, nothing.hidden] = [!found.more, found.items.length > 0];
  }
  return { element: h("div", null, earlier, nothing, list), load };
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
