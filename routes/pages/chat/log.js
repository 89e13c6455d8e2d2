// The conversation: its end as the stream last gave it, and the earlier pages that have been read.
// Every bubble has a key, so none can appear twice.

import { drawEntry } from "./bubbles.js";
import { callWithin, SILENCE_MS } from "./connection.js";
import { releaseFiles } from "./files.js";
import { complain, element, ui } from "./page.js";
import { markThumbs } from "./reactions.js";
import { inPlace } from "./scrolling.js";

const RUN_S = 300;
// A whole page at once would hold up scrolling.
const BUBBLES_A_FRAME = 12;
const language = document.documentElement.lang;
const relative = new Intl.RelativeTimeFormat(language, { numeric: "auto" });
const dates = new Intl.DateTimeFormat(language, { dateStyle: "long" });

const shown = new Map();
const asides = new Map();
/** @type {string[]} */
let earlier = [];
/** @type {string[]} */
let latest = [];
// Records below `floor` have not been read. Those below `latestFloor` are not in the stream.
let [floor, latestFloor, erasures] = [0, 0, ""];
// Rises when the pages that are being fetched are no longer wanted.
let era = 0;
let loading = false;
let unmuting = 0;

export const isEmpty = () => !shown.size && !floor;
export const latestBubbles = () => latest.map((key) => shown.get(key).bubble);
const recordOf = (key) => shown.get(key).bubble.record;

export function clear() {
  asides.clear();
  update({ order: [], bubbles: [], floor: 0, erasures: "" }, true);
}

/** `first` is set for a connection's opening update. Returns the bubbles that are new. */
export function update(given, first) {
  const fresh = given.bubbles.filter(({ key }) => !shown.has(key));
  const live = new Set(given.order);
  const gone = (key) => !live.has(key);
  const slid = latest.filter((key) => gone(key) && recordOf(key) < given.floor);
  const joins = given.floor && latest.some((key) => recordOf(key) >= given.floor);
  const doubtful = erasures !== given.erasures || (first && slid.length);
  // Or the whole of an earlier conversation would be read out.
  if (!latest.length && first) mute();
  if (joins) earlier = [...earlier.filter(gone), ...slid];
  else [earlier, floor, era] = [[], given.floor, era + 1];
  [latest, latestFloor, erasures] = [given.order, given.floor, given.erasures];
  show(given.bubbles);
  if (doubtful && joins) readAgain();
  return fresh;
}

/** Words for the visitor's eyes alone, which stay under their message until the page goes. */
export function addAside(key, blocks) {
  asides.set(key, drawEntry({ by: "agent", blocks }));
  show([]);
}

function mute() {
  ui.log.ariaLive = "off";
  clearTimeout(unmuting);
  unmuting = setTimeout(() => (ui.log.ariaLive = "polite"), 200);
}

function show(bubbles) {
  inPlace(() => {
    for (const bubble of bubbles) place(bubble);
    arrange([...earlier, ...latest]);
    if (!floor && document.activeElement === ui.earlier) ui.scroller.focus();
    ui.earlier.hidden = !floor;
    ui.greeting.hidden = Boolean(floor);
  });
}

function place(bubble) {
  const before = shown.get(bubble.key);
  const json = JSON.stringify({ ...bubble, rank: 0, ...(bubble.rateable && { reactions: 0 }) });
  const node = before?.json === json ? before.node : drawEntry(bubble);
  if (bubble.rateable) markThumbs(node, bubble);
  const day = new Date(bubble.rank[0] * 1000).setHours(0, 0, 0, 0);
  shown.set(bubble.key, { bubble, json, node, day, dated: before?.dated });
  if (!before || before.node === node) return;
  // A screen reader has read these words already.
  node.ariaLive = "off";
  const focused = Array.from(before.node.querySelectorAll("button")).indexOf(
    document.activeElement,
  );
  releaseFiles(before.node);
  before.node.replaceWith(node);
  if (focused >= 0) (node.querySelectorAll("button")[focused] ?? ui.scroller).focus();
}

// Moves only what is out of place, so that focus and selection stay.
function arrange(keys) {
  const kept = new Set(keys);
  for (const [key, { node }] of shown) {
    if (kept.has(key)) continue;
    releaseFiles(node);
    shown.delete(key);
    asides.delete(key);
  }
  const nodes = [];
  let previous = /** @type {any} */ (null);
  for (const key of keys) {
    const each = shown.get(key);
    const sameDay = previous?.day === each.day;
    const joined =
      sameDay && !asides.has(previous.bubble.key) && isRun(previous.bubble, each.bubble);
    if (!sameDay) nodes.push(dayHeading(each));
    each.node.classList.toggle("joined", joined);
    previous?.node.classList.toggle("continued", joined);
    nodes.push(each.node);
    if (asides.has(key)) nodes.push(asides.get(key));
    previous = each;
  }
  previous?.node.classList.remove("continued");
  const wanted = new Set(nodes);
  for (const node of Array.from(ui.log.children)) if (!wanted.has(node)) node.remove();
  let next = ui.log.firstChild;
  for (const node of nodes) {
    if (next === node) next = node.nextSibling;
    else ui.log.insertBefore(node, next);
  }
}

const isRun = (one, next) => one.by === next.by && next.rank[0] - one.rank[0] < RUN_S;

function dayHeading(each) {
  const days = Math.round((each.day - new Date().setHours(0, 0, 0, 0)) / 86_400_000);
  const text = days === 0 || days === -1 ? relative.format(days, "day") : dates.format(each.day);
  if (each.dated?.textContent !== text) each.dated = element("p", { className: "day" }, text);
  return each.dated;
}

async function page(before) {
  return (await callWithin(SILENCE_MS, `earlier?before=${before}`)).json();
}

function prepend(bubbles, rest) {
  const have = new Set([...rest, ...latest]);
  const more = bubbles.filter(({ key }) => !have.has(key));
  earlier = [...more.map(({ key }) => key), ...rest];
  mute();
  show(more);
}

async function readEarlier() {
  if (loading || !floor) return;
  const began = era;
  loading = true;
  try {
    const got = await page(floor);
    while (era === began) {
      const some = got.bubbles.splice(-BUBBLES_A_FRAME);
      if (!got.bubbles.length) floor = got.floor;
      prepend(some, earlier);
      if (!got.bubbles.length) break;
      await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    }
    // The top may still be in view.
    nearTop.unobserve(ui.earlier);
    nearTop.observe(ui.earlier);
  } finally {
    loading = false;
  }
}

// Something may have been erased from the earlier pages. Those that cannot be read again go.
async function readAgain() {
  const [began, top] = [++era, latestFloor];
  let [bubbles, reached] = [/** @type {any[]} */ ([]), top];
  try {
    while (reached > floor && era === began) {
      const got = await page(reached);
      [bubbles, reached] = [[...got.bubbles, ...bubbles], got.floor];
    }
  } catch {}
  if (era !== began) return;
  [floor, era] = [reached, era + 1];
  prepend(
    bubbles,
    earlier.filter((key) => recordOf(key) >= top),
  );
}

const nearTop = new IntersectionObserver(
  (entries) => entries.at(-1)?.isIntersecting && readEarlier().catch(() => {}),
  { root: ui.scroller, rootMargin: "600px 0px" },
);
nearTop.observe(ui.earlier);
ui.earlier.onclick = () => readEarlier().catch(complain);
