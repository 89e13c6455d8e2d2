// What needs a person, on every route, beside the thread that is open.

import { can, get, routeNames } from "./api.js";
import { h, put } from "./dom.js";
import { allFailures } from "./failures.js";
import { fullTime, number, threadName } from "./format.js";
import { liveList } from "./live.js";
import { threadPane } from "./pane.js";
import { remembered } from "./tab.js";
import { inboxNews } from "./watching.js";
import { badge, button, heading, select, theirs } from "./widgets.js";

const WHOSE = [
  { assignee: "", label: "All", counted: "total" },
  { assignee: "me", label: "Mine", counted: "mine" },
  { assignee: "none", label: "Unassigned", counted: "unassigned" },
];
const REASONS = {
  question: "Questions",
  handoff: "Hand-offs",
  failed_turn: "Failed",
  undelivered: "Undelivered",
};
const FAILURES = ["failed_turn", "undelivered"];
// So many failures of one kind are an outage, and go behind those whom a person can help.
const OUTAGE = 10;
// The door keeps the places of twenty of each, so they must not use up a page.
const ROOM_FOR_FAILURES = 40;
const [LONG_S, TOO_LONG_S] = [5 * 60, 3600];
const HUES = 6;

const wanted = remembered("inbox", { route: "", reason: "", assignee: "" });
let clockAheadMs = 0;

const isReplied = (item) => item.participant_wrote_last === false;

function waitText(seconds) {
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (!minutes) return `${Math.floor(seconds)} s`;
  if (!hours) return `${minutes} min`;
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d`;
}

/** By the gateway's clock, since an operator's may be wrong. */
function tick(element) {
  const seconds = Math.max(0, Date.now() - clockAheadMs - Date.parse(element.dateTime)) / 1000;
  const text = waitText(seconds);
  if (element.textContent !== text) element.textContent = text;
  element.dataset.wait = seconds > TOO_LONG_S ? "too long" : seconds > LONG_S ? "long" : "short";
  return element;
}

function avatar(name) {
  const initials = (name.match(/(?<![\p{L}\p{M}])\p{L}/gu) ?? ["#"]).slice(0, 2).join("");
  const hue = [...name].reduce((sum, letter) => sum + letter.codePointAt(0), 0) % HUES;
  return h("span.avatar", { "aria-hidden": "true", "data-hue": hue }, initials.toUpperCase());
}

function reasonBadge(item) {
  const times = item.count > 1 ? ` ×${number(item.count)}` : "";
  if (item.reason === "question") return badge("paused", "Question");
  if (item.reason === "failed_turn") return badge("failed", `Failed${times}`);
  if (item.reason === "undelivered") return badge("failed", `Undelivered${times}`);
  return isReplied(item) ? badge("plain", "Replied") : badge("selected", "Needs a reply");
}

function describe({ items }) {
  const [first] = items;
  const name = first.name || threadName(first.thread_id);
  const asking = items.find((item) => item.question);
  return [
    avatar(name),
    h("span.name", null, theirs(name)),
    tick(h("time", { datetime: first.since, title: `Since ${fullTime(first.since)}` })),
    h("bdi.excerpt", null, asking ? asking.question.text.slice(0, 200) : first.preview),
    h(
      "span.tags",
      null,
      items.map(reasonBadge),
      h("span.route", null, first.route),
      first.assignee && h("bdi.assignee", { title: "Assignee" }, first.assignee),
    ),
  ];
}

/** A thread has one row, however many reasons it has, so that `j` and `k` never return to it. */
function byThread({ items, counts }) {
  const behind = (item) =>
    FAILURES.includes(item.reason) && counts[item.reason] > OUTAGE ? 2 : Number(isReplied(item));
  const sorted = items.toSorted((one, other) => behind(one) - behind(other));
  const groups = Map.groupBy(sorted, (item) => item.thread_id);
  return [...groups].map(([thread_id, own]) => ({ thread_id, items: own }));
}

function drawRow(pane, entry) {
  const [{ route, thread_id, handle, reason, message_ids }] = entry.items;
  const message_id = FAILURES.includes(reason) ? message_ids[0] : null;
  const made = pane.row({ route, thread_id, handle, message_id }, describe(entry));
  made.classList.toggle("replied", entry.items.every(isReplied));
  return made;
}

function filters(routes, changed, refresh) {
  const choose = (name, value) => {
    wanted[name] = value;
    mark();
    changed();
  };
  const counted = (label, action) => button([h("span", null, label), " ", h("b")], action);
  const tabs = WHOSE.map(({ assignee, label }) =>
    counted(label, () => choose("assignee", assignee)),
  );
  const reasons = Object.keys(REASONS);
  const tiles = reasons.map((reason) =>
    counted(REASONS[reason], () => choose("reason", wanted.reason === reason ? "" : reason)),
  );
  const bulk = h("div.row.bulk");
  function mark() {
    const chosen = WHOSE.findIndex(({ assignee }) => assignee === wanted.assignee);
    tabs.forEach((tab, n) => {
      tab.ariaPressed = String(n === chosen);
      tab.dataset.key = n === (chosen + 1) % tabs.length ? "f" : "";
    });
    tiles.forEach((tile, n) => {
      tile.ariaPressed = String(reasons[n] === wanted.reason);
    });
    const everyones = can("operate") && !wanted.assignee;
    put(
      bulk,
      everyones &&
        wanted.reason === "failed_turn" &&
        allFailures(wanted.route ? [wanted.route] : routes, () => shownAt, refresh),
      everyones &&
        wanted.reason === "undelivered" &&
        h("a", { href: "#deliveries" }, "Retry many at once under Deliveries"),
    );
  }
  let shownAt;
  function count({ counts, waiting, at }) {
    shownAt = at;
    const show = (control, value) => {
      put(control.lastElementChild, number(value));
      control.classList.toggle("none", !value);
    };
    for (const [n, tab] of tabs.entries()) show(tab, waiting[WHOSE[n].counted]);
    for (const [n, tile] of tiles.entries()) show(tile, counts[reasons[n]]);
  }
  mark();
  const onRoute = select("Route", [["", "All routes"], ...routes], wanted.route, (route) =>
    choose("route", route),
  );
  const element = h(
    "div.filters",
    null,
    heading("Inbox", routes.length > 1 && onRoute),
    h("div.whose", { role: "group", "aria-label": "Whose" }, tabs),
    h("div.reasons", { role: "group", "aria-label": "Reason" }, tiles),
    bulk,
  );
  return { element, count };
}

export async function inboxScreen(signal) {
  const routes = await routeNames();
  if (!routes.includes(wanted.route)) wanted.route = "";
  const pane = threadPane(signal, { changed: () => list.refresh() });
  const chosen = filters(
    routes,
    () => list.restart(),
    () => list.refresh(),
  );
  async function readPage({ cursor, limit }) {
    const query = { ...wanted, cursor, limit: Math.min(limit + ROOM_FOR_FAILURES, 1000) };
    const page = await get("api/inbox", query, signal);
    clockAheadMs = Date.now() - Date.parse(page.at);
    chosen.count(page);
    return { items: byThread(page), next_cursor: page.next_cursor };
  }
  const into = h("ul");
  const draw = (entry) => drawRow(pane, entry);
  const list = liveList(signal, { into, readPage, draw, none: "Nothing here needs a person." });

  // In an outage, news comes faster than a slow network brings the list.
  let [reading, stale] = [false, false];
  async function follow() {
    stale = true;
    if (reading) return;
    for (reading = true; stale; await list.refresh()) stale = false;
    reading = false;
  }
  inboxNews.addEventListener("change", follow, { signal });
  const ticking = setInterval(() => into.querySelectorAll("time").forEach(tick), 1000);
  signal.addEventListener("abort", () => clearInterval(ticking));

  const results = h("div.results", null, into, list.footer);
  return [
    h("section.thread-list", { "aria-label": "What needs a person" }, chosen.element, results),
    pane.element,
  ];
}
