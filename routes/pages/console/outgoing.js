// An operator's replies, from the first letter until the gateway has them. They are kept by thread
// in the tab, and go on being sent, in order, wherever the operator goes.

import { post, routePath } from "./api.js";
import { h } from "./dom.js";
import { addressFor, here } from "./place.js";
import { recall, remember } from "./tab.js";
import { toast } from "./widgets.js";

// After this long, a reply that a reload cut short may no longer be what its writer wants to say.
const RESUMED_WITHIN_MS = 120_000;
const SECOND_TRY_MS = 1500;

/** By handle: `{route, thread_id, draft, queue}`. A reply's `files` are only names here. */
const desks = recall("replies") ?? {};
/** By a reply's id. A reload loses them. */
const attached = new Map();
const draining = new Set();

/** Says `change` when a queue has changed, and `sent` when the gateway has taken a reply. */
export const outgoing = new EventTarget();

/** The gateway takes a reply once, however often its id is sent. */
export const newSendId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
export const blankDraft = () => ({ id: newSendId(), text: "", at: null, files: [] });
export const filesOf = (reply) => attached.get(reply.id) ?? [];

export function attach(reply, files) {
  attached.set(reply.id, files);
  reply.files = files.map(({ name }) => name);
}

export function deskOf({ handle, route, id }) {
  desks[handle] ??= { thread_id: id, draft: blankDraft(), queue: [] };
  return Object.assign(desks[handle], { route });
}

export function keep() {
  const inUse = ([, { draft, queue }]) => draft.text || draft.files.length || queue.length;
  remember("replies", Object.fromEntries(Object.entries(desks).filter(inUse)));
}

function changed() {
  keep();
  outgoing.dispatchEvent(new Event("change"));
}

export function forgetDesk(handle) {
  const { draft, queue = [] } = desks[handle] ?? {};
  for (const reply of [draft, ...queue]) attached.delete(reply?.id);
  if (queue.length) toast("A reply of yours was not sent: its thread has been deleted.", "bad");
  delete desks[handle];
  keep();
}

/** `seen` is the newest record on the screen. If a colleague has written since, the reply stops. */
export function send(handle, reply, seen) {
  const { route, queue } = desks[handle];
  if (!queue.includes(reply)) queue.push(Object.assign(reply, { route }));
  Object.assign(reply, { seen, trouble: null, since: Date.now() });
  changed();
  drain(handle);
}

export function withdraw(handle, reply) {
  const { queue } = desks[handle];
  queue.splice(queue.indexOf(reply), 1);
  attached.delete(reply.id);
  // What was written to follow it must not leave without it, unasked.
  if (queue.length) queue[0].trouble ??= "The reply before it was not sent.";
  changed();
}

const encoded = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",").at(-1));
    reader.onerror = () => reject(new Error(`${file.name} can no longer be read.`));
    reader.readAsDataURL(file);
  });

async function bodyOf(handle, reply) {
  const upload = async (file) => ({
    name: file.name,
    media_type: file.type || undefined,
    base64: await encoded(file),
  });
  return {
    thread_id: desks[handle].thread_id,
    id: reply.id,
    text: reply.text,
    send_at: reply.at && new Date(reply.at).toISOString(),
    expect: { handle, seen: reply.seen },
    files: reply.files.length ? await Promise.all(filesOf(reply).map(upload)) : undefined,
  };
}

/** A lost connection gets a second try. That also keeps a reload from reading as a failure. */
function submit(route, body) {
  const once = () => post(`${routePath(route)}/thread/messages`, body);
  return once().catch(async (error) => {
    if (error.status !== 0) throw error;
    await new Promise((resolve) => setTimeout(resolve, SECOND_TRY_MS));
    return once();
  });
}

function stop(handle, reply, why) {
  reply.trouble = why;
  if (here().handle === handle) return;
  const link = h("a", { href: addressFor("threads", reply.route, handle) }, "Open the thread");
  toast([`A reply of yours has stopped. ${why} `, link], "bad");
}

async function drain(handle) {
  if (draining.has(handle)) return;
  draining.add(handle);
  const { queue } = desks[handle];
  while (desks[handle] && queue.length && !queue[0].trouble) {
    const [reply] = queue;
    try {
      const record = await submit(reply.route, await bodyOf(handle, reply));
      queue.shift();
      attached.delete(reply.id);
      for (const next of queue) next.seen &&= record.message_id;
      outgoing.dispatchEvent(new CustomEvent("sent", { detail: { handle, record } }));
    } catch (error) {
      if (error.code === "thread_deleted") forgetDesk(handle);
      else stop(handle, reply, error.message);
    }
    changed();
  }
  draining.delete(handle);
}

/** Go on with what a reload cut short. */
export function resumeSending() {
  for (const [handle, { queue }] of Object.entries(desks)) {
    for (const reply of queue.filter(({ trouble }) => !trouble)) {
      if (reply.files.length || Date.now() - reply.since > RESUMED_WITHIN_MS)
        stop(handle, reply, "The page was left while it was on its way. It may have arrived.");
    }
    drain(handle);
  }
  addEventListener("beforeunload", (event) => {
    if ([...attached.values()].some((files) => files.length)) event.preventDefault();
  });
}
