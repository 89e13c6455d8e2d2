// Calls to the gateway, which outlast a dropped connection.

import { base, label, settings } from "./page.js";
import { token } from "./visitor.js";

// The server writes every three seconds, so a longer silence is a dead connection.
export const SILENCE_MS = 7000;
const PATIENCE_MS = 4000;
const SLOWEST_BYTES_A_MS = 40;
const CONNECTIONS_A_HOST = 6;
// Their `detail` is one of the route's notices. Any other is for developers.
const NOTICES = ["rate_limited", "queue_full", "too_long", "not_paired"];

export class Refusal extends Error {
  constructor(status, problem, used) {
    super(problem.detail ?? `the server answered ${status}`);
    const notice = NOTICES.includes(problem.code) && problem.detail;
    this.status = status;
    this.code = problem.code;
    this.told = notice || label(status === 403 ? "not_allowed" : "failed");
    this.token = used;
    this.final = status === 408 ? false : status < 500 || problem.code === "queue_full";
  }
}

/** @param {{body?: any, headers?: object, signal?: AbortSignal}} options */
async function call(/** @type {string} */ path, options) {
  const { body, headers, signal } = options;
  const used = token();
  const response = await fetch(new URL(path, base), {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: {
      "Content-Type": "application/json",
      ...(settings.language && { "Accept-Language": settings.language }),
      // A header could not hold other characters, and no good token has any.
      ...(used && { Authorization: `Bearer ${encodeURI(used.toWellFormed())}` }),
      ...headers,
    },
    // Browsers queue a request behind another for the same URL, unless the cache is left out.
    cache: "no-store",
    signal,
  }).catch(disconnected);
  if (response.ok) return response;
  throw new Refusal(response.status, await response.json().catch(() => ({})), used);
}

/** @returns {never} */
function disconnected(error) {
  throw Object.assign(error, { told: label("offline") });
}

/** Gives up if no answer has begun after `ms`. */
export async function callWithin(ms, path, options = {}) {
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), ms);
  try {
    return await call(path, { ...options, signal: abort.signal });
  } catch (error) {
    if (abort.signal.aborted) await dropDeadConnections();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

export const fetchBlob = async (path) =>
  (await callWithin(4 * PATIENCE_MS, path)).blob().catch(disconnected);

/** Each try is given longer than the last, in case the line is slow and not dead. */
export async function post(path, body, failures = 0, headers = {}) {
  const ms = PATIENCE_MS + JSON.stringify(body).length / SLOWEST_BYTES_A_MS;
  const response = await callWithin(ms * 1.3 ** Math.min(failures, 10), path, { body, headers });
  return response.status === 204 ? {} : response.json().catch(disconnected);
}

// When one connection has died in silence, so have the idle ones, and the browser would try them
// one by one. It closes a connection whose request is given up, so this gives up one on each.
function dropDeadConnections() {
  const probe = () =>
    fetch(new URL("icon.svg", import.meta.url), {
      cache: "no-store",
      signal: AbortSignal.timeout(1000),
    }).then((response) => response.blob());
  return Promise.allSettled(Array.from({ length: CONNECTIONS_A_HOST }, probe));
}

/** @returns {Promise<void>} */
export function rest(failures) {
  const ms = Math.min(250 * 2 ** failures, 4000) * (0.5 + Math.random() / 2);
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      removeEventListener("online", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    addEventListener("online", wake);
  });
}

// EventSource cannot send a header, and a token in a URL would end up in proxies' logs.
export async function readEvents(signal, onEvent) {
  const abort = new AbortController();
  const drop = () => abort.abort();
  let silent = false;
  const watch = () =>
    setTimeout(() => {
      silent = true;
      drop();
    }, SILENCE_MS);
  let watchdog = watch();
  addEventListener("offline", drop, { signal: abort.signal });
  signal.addEventListener("abort", drop, { signal: abort.signal });
  try {
    const response = await call("events", { signal: abort.signal });
    if (!response.body) return;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unread = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = watch();
      const events = (unread + chunk.value).split("\n\n");
      unread = events.pop() ?? "";
      for (const [name, data] of events.map((each) => each.split("\n"))) {
        if (signal.aborted) return;
        if (data) onEvent(name.slice("event: ".length), JSON.parse(data.slice("data: ".length)));
        else onEvent("beat");
      }
    }
  } finally {
    clearTimeout(watchdog);
    drop();
    if (silent) await dropDeadConnections();
  }
}
