// Where the operator is: `#screen/route/handle`. A thread id holds an address, so it is never there.

import { get, routePath } from "./api.js";

const threadIds = new Map();

export function here() {
  const [screen, route, handle] = location.hash.slice(1).split("/");
  return { screen, route, handle };
}

export const addressFor = (...steps) => `#${steps.filter(Boolean).join("/")}`;

/**
 * @param {string} screen
 * @param {string} [route]
 * @param {string} [handle]
 */
export function go(screen, route, handle) {
  const address = addressFor(screen, route, handle);
  if (location.hash !== address) history.pushState(null, "", address);
  dispatchEvent(new Event("hashchange"));
}

/** Calls `moved` after each move within the screen, Back and Forward among them. */
export function onMove(signal, moved) {
  addEventListener("hashchange", () => signal.aborted || moved(), { signal });
}

/** `thread` has `route` and `thread_id`. With its `handle` too, no call is needed. */
export async function openThread(thread, screen = "threads") {
  const { route, thread_id } = thread;
  const handle =
    thread.handle ?? (await get(`${routePath(route)}/thread/status`, { thread_id })).handle;
  if (!handle) throw new Error("That thread has no messages. It may have been deleted.");
  threadIds.set(handle, thread_id);
  go(screen, route, handle);
}

export async function threadIdOf(route, handle, signal) {
  const path = `${routePath(route)}/threads/${encodeURIComponent(handle)}`;
  return threadIds.get(handle) ?? (await get(path, {}, signal)).thread_id;
}
