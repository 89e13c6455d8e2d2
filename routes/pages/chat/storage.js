// What outlives a reload, and how tabs reach each other.
//
// A browser may deny both to a frame from another site. The embed then lends the site's own.
// Failing that too, the chat lasts as long as the page.

import { base } from "./page.js";
import { onSite, opening, tellSite } from "./site.js";

const PREFIX = `threadbridge:${base.pathname}`;
// The site's storage has its own uses, so no file goes there.
const MOST_LENT_CHARS = 110_000;

class Shelf {
  /** @type {Storage | undefined} */
  #own;
  #area;
  #memory = new Map();
  /** Hears what other tabs change. @type {(name: string) => void} */
  onchange = () => {};

  /** @param {"localStorage" | "sessionStorage"} area */
  constructor(area) {
    this.#area = area;
    try {
      this.#own = window[area] ?? undefined;
    } catch {}
    if (!this.#own) this.#memory = new Map(Object.entries(opening[area] ?? {}));
  }

  get denied() {
    return !this.#own;
  }

  get(name) {
    return this.#memory.get(name) ?? this.#own?.getItem(PREFIX + name) ?? null;
  }

  names(start = "") {
    const own = Object.keys(this.#own ?? {}).filter((key) => key.startsWith(PREFIX));
    const names = new Set([...own.map((key) => key.slice(PREFIX.length)), ...this.#memory.keys()]);
    return [...names].filter((name) => name.startsWith(start)).sort();
  }

  /** An empty value removes it. Says whether it will outlive the page. */
  set(name, value) {
    const key = PREFIX + name;
    this.#memory.delete(name);
    if (this.#own) {
      try {
        if (value) this.#own.setItem(key, value);
        else this.#own.removeItem(key);
        return true;
      } catch {
        this.#own.removeItem(key);
      }
    }
    if (value) this.#memory.set(name, value);
    const lent = !this.#own && (value ?? "").length <= MOST_LENT_CHARS;
    if (!this.#own) tellSite("store", { area: this.#area, name, value: lent ? value : null });
    return lent;
  }

  clear(start = "") {
    for (const name of this.names(start)) this.set(name, null);
  }

  changedOnSite({ name, value }) {
    if (this.#own) return;
    if (value) this.#memory.set(name, value);
    else this.#memory.delete(name);
    this.onchange(name);
  }
}

export const shared = new Shelf("localStorage");
export const ofTab = new Shelf("sessionStorage");

onSite("stored", (change) => shared.changedOnSite(change));
addEventListener("storage", ({ key }) => {
  // A null key means that all was cleared.
  if (key === null || key.startsWith(PREFIX)) shared.onchange(key?.slice(PREFIX.length) ?? "");
});

const channel = shared.denied ? null : new BroadcastChannel(PREFIX);
export const hearers = new Set();
const hear = ({ data }) => {
  for (const each of [...hearers]) each(data);
};
if (channel) channel.onmessage = hear;
else onSite("tabs", hear);

export function tellTabs(data) {
  if (channel) channel.postMessage(data);
  else tellSite("tabs", { data });
}
