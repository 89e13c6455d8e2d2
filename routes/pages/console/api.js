// Calling the doors. The key lasts as long as the tab, and travels in a header alone.

import { remember } from "./tab.js";

const STORED = "threadbridge.key";
const LONGEST_READ_MS = 20_000;

/**
 * `changing` counts the calls that are under way, other than reads.
 * @type {{key: string | null, name: string, grants: string[], routes: string[] | null,
 *   changing: number}}
 */
export const session = {
  key: sessionStorage.getItem(STORED),
  name: "",
  grants: [],
  routes: null,
  changing: 0,
};
export const can = (grant) => session.grants.includes(grant);

export class Problem extends Error {
  /** @param {{status: number, detail: string, code?: string, candidates?: unknown[]}} problem */
  constructor({ status, code, detail, candidates }) {
    super(detail.charAt(0).toUpperCase() + detail.slice(1).replace(/\.?$/, "."));
    Object.assign(this, { status, code, candidates });
  }
}

export async function signIn(key) {
  if (!/^[\x20-\x7e]+$/.test(key)) throw new Problem({ status: 401, detail: "that is not a key" });
  Object.assign(session, await call("GET", "api/key", { key }), { key });
  sessionStorage.setItem(STORED, key);
}

/** A reload drops everything that was read with the key. */
export function signOut() {
  sessionStorage.clear();
  location.reload();
}

/** Drafts stay, for the operator to go on with under a new key. */
function loseKey() {
  sessionStorage.removeItem(STORED);
  remember("signed out", "You were signed out, because your key has been revoked or changed.");
  for (const each of document.querySelectorAll("[data-unsaved]")) each.remove();
  location.reload();
}

/**
 * Paths are relative, so that the console also works under a proxy's prefix.
 * `only` has the headers that make a change conditional.
 * @param {string} method
 * @param {string} path
 * @param {{query?: object, body?: object, signal?: AbortSignal, key?: string, only?: object}} call
 */
export async function request(method, path, { query = {}, body, signal, key, only } = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const headers = {
    Authorization: `Bearer ${key ?? session.key}`,
    "Content-Type": "application/json",
    ...only,
  };
  const [reading, patience] = [method === "GET", new AbortController()];
  /** @type {RequestInit} */
  const options = {
    method,
    headers,
    signal: AbortSignal.any([patience.signal, signal ?? patience.signal]),
    cache: "no-store",
    body: body && JSON.stringify(body),
  };
  // A read that hangs would freeze its screen. A change is never given up, since it may go through.
  const timer = setTimeout(() => reading && patience.abort(), LONGEST_READ_MS);
  session.changing += Number(!reading);
  const response = await fetch(given.size ? `${path}?${given}` : path, options)
    .catch(() => {
      signal?.throwIfAborted();
      const doubt = reading ? "" : ", so this may or may not have gone through";
      throw new Problem({ status: 0, detail: `the gateway cannot be reached${doubt}` });
    })
    .finally(() => {
      clearTimeout(timer);
      session.changing -= Number(!reading);
    });
  if (response.ok) return response;
  if (response.status === 401 && !key) loseKey();
  const { status } = response;
  const problem = await response.json().catch(() => ({}));
  throw new Problem({ detail: `the gateway answered ${status}`, ...problem, status });
}

export async function call(method, path, options) {
  const response = await request(method, path, options);
  return response.status === 204 ? null : response.json();
}

export const get = (path, query, signal) => call("GET", path, { query, signal });
export const post = (path, body, signal) => call("POST", path, { body, signal });
export const routePath = (route) => `api/conversations/${encodeURIComponent(route)}`;
export const routeNames = async () =>
  (await get("api/conversations")).items.filter(({ broken }) => !broken).map(({ name }) => name);

/** The doors of one thread. */
export function threadDoors(route, threadId, signal) {
  const base = routePath(route);
  const named = { thread_id: threadId };
  return {
    route,
    id: threadId,
    get: (path, query) => get(`${base}/${path}`, { ...named, ...query }, signal),
    fetch: (path, query) => request("GET", `${base}/${path}`, { query: { ...named, ...query } }),
    post: (path, body) => post(`${base}/${path}`, { ...named, ...body }),
    setMode: (mode, expect) =>
      call("PUT", `${base}/thread/mode`, { body: { ...named, mode, expect } }),
    delete: (if_handle) => call("DELETE", `${base}/thread`, { query: { ...named, if_handle } }),
  };
}
