// A route's threads, beside the one that is open.

import { can, get, post, routeNames, routePath } from "./api.js";
import { ask } from "./dialogs.js";
import { h, put } from "./dom.js";
import { threadName } from "./format.js";
import { liveList, succession } from "./live.js";
import { newSendId } from "./outgoing.js";
import { threadPane } from "./pane.js";
import { go, here, onMove } from "./place.js";
import { searchResults } from "./search.js";
import { remembered } from "./tab.js";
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
const SPEAKERS = { agent: "Agent", operator: "Operator" };
const TYPING_PAUSE_MS = 250;

const wanted = remembered("threads", { route: null, chosen: false, mode: "", search: "" });

function describe(thread) {
  const { thread_id, name, preview, preview_by, mode, asking, active_at, at, excerpt } = thread;
  const speaker = SPEAKERS[preview_by];
  const words = thread.message_id
    ? [excerpt.before, h("mark", null, excerpt.match), excerpt.after]
    : [speaker && `${speaker}: `, theirs(preview)];
  return [
    h("span.name", null, theirs(name || threadName(thread_id))),
    mode === "manual" && badge(mode),
    asking === "operator" && badge("paused", "asks you"),
    time(at ?? active_at),
    h("span.excerpt", { dir: thread.message_id && "auto" }, words),
  ];
}

function recent(signal, { route, filter }, draw) {
  const into = h("ul");
  const { refresh, footer } = liveList(signal, {
    into,
    draw,
    seconds: 3,
    readPage: (page) => get(`${routePath(route)}/threads`, { ...page, ...filter }, signal),
    none: filter.mode || filter.paused ? "No such threads." : "No threads yet.",
  });
  return { refresh, content: [into, footer] };
}

async function writeFirst(route, pane) {
  const [address, text] = [input({ required: true }), h("textarea", { required: true, rows: 4 })];
  const attempt = newSendId();
  const send = () =>
    post(`${routePath(route)}/thread/messages`, {
      address: address.value,
      text: text.value,
      id: attempt,
    });
  const content = [field("Address", address), field("Message", text)];
  const sent = await ask({ title: `New message on ${route}`, content, verb: "Send", action: send });
  if (sent) await pane.open({ route, thread_id: sent.thread_id });
}

async function firstWithThreads(routes, signal) {
  for (const route of routes.length > 1 ? routes : []) {
    const { items } = await get(`${routePath(route)}/threads`, { limit: 1 }, signal);
    if (items.length) return route;
  }
  return routes[0];
}

export async function threadsScreen(signal) {
  const routes = await routeNames();
  if (!routes.length) return [heading("Threads"), empty("This key reaches no route.")];
  const named = routes.includes(here().route) || (wanted.chosen && routes.includes(wanted.route));
  if (!named) [wanted.route, wanted.chosen] = [await firstWithThreads(routes, signal), false];
  const [results, nextList] = [h("div.results"), succession(signal)];
  const pane = threadPane(signal, { changed: () => listing.refresh() });
  const chooser = select("Route", routes, null, (route) => go("threads", route));
  let listing, typing;
  function list() {
    const { mode } = wanted;
    const now = { ...wanted, filter: mode === "paused" ? { paused: true } : { mode } };
    const draw = (thread) => pane.row({ ...thread, route: now.route }, describe(thread));
    listing = (now.search ? searchResults : recent)(nextList(), now, draw);
    put(results, listing.content);
  }
  function followRoute() {
    const route = [here().route, wanted.route].find((each) => routes.includes(each));
    wanted.chosen ||= route === here().route;
    if (listing && route === wanted.route) return;
    chooser.value = wanted.route = route;
    list();
  }
  function oninput({ target }) {
    clearTimeout(typing);
    typing = setTimeout(() => {
      if (signal.aborted || wanted.search === target.value.trim()) return;
      wanted.search = target.value.trim();
      list();
    }, TYPING_PAUSE_MS);
  }
  const label = "Search text or address";
  const filters = [
    heading(
      "Threads",
      can("operate") && button("New message", () => writeFirst(wanted.route, pane)),
    ),
    input({
      type: "search",
      "aria-label": label,
      placeholder: label,
      maxlength: 400,
      value: wanted.search,
      "data-key": "/",
      oninput,
    }),
    row(
      chooser,
      select("Mode", MODES, wanted.mode, (mode) => {
        wanted.mode = mode;
        list();
      }),
    ),
  ];
  onMove(signal, followRoute);
  followRoute();
  return [
    h("section.thread-list", { "aria-label": "Threads" }, h("div.filters", null, filters), results),
    pane.element,
  ];
}
