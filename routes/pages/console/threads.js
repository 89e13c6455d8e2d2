// A route's threads, beside the one that is open.

import { can, get, post, routeNames, routePath } from "./api.js";
import { newSendId } from "./composer.js";
import { ask } from "./dialogs.js";
import { h, put } from "./dom.js";
import { count, threadName } from "./format.js";
import { liveList, succession } from "./live.js";
import { openThread, place, settleRoute } from "./place.js";
import { threadPane } from "./thread.js";
import {
  badge,
  button,
  empty,
  field,
  heading,
  input,
  row,
  select,
  theirs,
  time,
} from "./widgets.js";

const MODES = [
  ["", "Any mode"],
  ["agent", "Agent"],
  ["manual", "Manual"],
  ["paused", "Asking"],
];
const CALLS_AT_A_TIME = 20;
const HITS_AT_A_TIME = 50;
const TYPING_PAUSE_MS = 250;

function entry({ thread_id, mode, asking, active_at, at, excerpt, message_id }, open) {
  const current = thread_id === place.thread && "true";
  return h(
    "li",
    null,
    h(
      "button",
      {
        type: "button",
        "data-id": thread_id,
        "aria-current": current,
        onclick: () => open(thread_id, message_id),
      },
      h("span.name", null, theirs(threadName(thread_id))),
      mode === "manual" && badge(mode),
      asking === "operator" && badge("paused", "asks you"),
      time(active_at ?? at),
      message_id &&
        h("bdi.excerpt", null, excerpt.before, h("mark", null, excerpt.match), excerpt.after),
    ),
  );
}

const isAsking = () => place.mode === "paused";
const filter = () => (isAsking() ? { paused: true } : { mode: place.mode });

function recent(signal, open) {
  const into = h("ul");
  const { refresh, footer } = liveList(signal, {
    into,
    seconds: 3,
    readPage: (page) => get(`${routePath(place.route)}/threads`, { ...page, ...filter() }, signal),
    draw: (thread) => entry(thread, open),
    none: place.mode ? "No such threads." : "No threads yet.",
  });
  return { refresh, content: [into, footer] };
}

/** A call searches one stretch, so this goes on for a while and then lets the operator decide. */
function found(signal, open) {
  const [list, progress, seen] = [h("ul"), h("p.empty", { role: "status" }), new Set()];
  const cursors = new Map([
    ["addresses", null],
    ["messages", null],
  ]);
  async function searchStretch(within, cursor) {
    const body = {
      text: place.search,
      mode: filter().mode || null,
      within,
      cursor,
      limit: HITS_AT_A_TIME,
    };
    const page = await post(`${routePath(place.route)}/search`, body, signal);
    for (const hit of page.items)
      if (!seen.has(hit.thread_id) && seen.add(hit.thread_id)) list.append(entry(hit, open));
    if (page.next_cursor) cursors.set(within, page.next_cursor);
    else cursors.delete(within);
  }
  async function goOn() {
    const enough = seen.size + HITS_AT_A_TIME;
    put(progress, "Searching…");
    try {
      for (let calls = 0; calls < CALLS_AT_A_TIME && cursors.size && seen.size < enough; calls++) {
        for (const [within, cursor] of [...cursors]) await searchStretch(within, cursor);
      }
      put(progress, `${count(seen.size, "thread")} found${cursors.size ? " so far" : ""}.`);
    } catch (error) {
      put(progress, error.message);
    }
    further.hidden = !cursors.size;
  }
  const further = button("Search further back", goOn, { hidden: true, class: "more" });
  goOn();
  return { content: [list, progress, further] };
}

async function writeFirst() {
  const [address, text] = [input({ required: true }), h("textarea", { required: true, rows: 4 })];
  const attempt = newSendId();
  const send = () =>
    post(`${routePath(place.route)}/thread/messages`, {
      address: address.value,
      text: text.value,
      id: attempt,
    });
  const content = [field("Address", address), field("Message", text)];
  const sent = await ask({
    title: `New message on ${place.route}`,
    content,
    verb: "Send",
    action: send,
  });
  if (sent) openThread(place.route, sent.thread_id);
}

export async function threadsScreen(signal) {
  const routes = await routeNames();
  if (!routes.length) return [heading("Threads"), empty("This key reaches no route.")];
  settleRoute(routes);
  const [results, pane] = [h("div.results"), h("div.pane", { tabindex: -1 })];
  const [nextList, nextPane] = [succession(signal), succession(signal)];
  let listing, typing;
  function list() {
    listing = (place.search ? found : recent)(nextList(), open);
    put(results, listing.content);
  }
  function open(threadId, messageId) {
    place.thread = threadId;
    for (const each of results.querySelectorAll("li button"))
      each.ariaCurrent = each.dataset.id === threadId ? "true" : null;
    const paneSignal = nextPane();
    const events = {
      changed: () => listing.refresh?.(),
      erased: () => paneSignal.aborted || list(),
      gone() {
        if (paneSignal.aborted) return;
        open(null);
        list();
        pane.focus();
      },
    };
    put(
      pane,
      threadId
        ? threadPane(paneSignal, place.route, threadId, messageId, events)
        : empty("Choose a thread, or press j."),
    );
  }
  function oninput({ target }) {
    clearTimeout(typing);
    typing = setTimeout(() => {
      place.search = target.value.trim();
      list();
    }, TYPING_PAUSE_MS);
  }
  const label = "Search text or address";
  const filters = [
    heading("Threads", can("operate") && button("New message", writeFirst)),
    input({
      type: "search",
      "aria-label": label,
      placeholder: label,
      maxlength: 400,
      value: place.search,
      "data-key": "/",
      oninput,
    }),
    row(
      select("Route", routes, place.route, (route) => {
        place.route = route;
        open(null);
        list();
      }),
      select("Mode", MODES, place.mode, (mode) => {
        place.mode = mode;
        list();
      }),
    ),
  ];
  list();
  open(place.thread);
  return [
    h("section.thread-list", { "aria-label": "Threads" }, h("div.filters", null, filters), results),
    pane,
  ];
}
