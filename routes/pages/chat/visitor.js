// Who is chatting: an anonymous visitor, whose token all tabs share, or one whom the site names.

import { randomId } from "./page.js";
import { ofTab, shared } from "./storage.js";

const TOKEN = "";
const SEED = "seed";
const ANONYMOUS = "anonymous/";
const SIGNED_IN = "user/";

let identity = "";
/** As the identity token gives them. Only the server can tell whether they are true. */
export let claims = /** @type {Record<string, any> | null} */ (null);

export const anonymousToken = () => shared.get(TOKEN);
export const token = () => identity || anonymousToken();
/** The same in all tabs that show one conversation. Null until there is one. */
export const who = () => (claims ? `user:${claims.sub}` : anonymousToken());

/** Where a visitor's unsent words are kept. A signed-in one's end with the tab. */
export function belongings(of = claims) {
  const [shelf, start] = of
    ? [ofTab, `${SIGNED_IN}${encodeURIComponent(of.sub)}/`]
    : [shared, ANONYMOUS];
  return {
    get: (name) => shelf.get(start + name),
    set: (name, value) => shelf.set(start + name, value),
    names: (kind = "") => shelf.names(start + kind).map((name) => name.slice(start.length)),
    clear: () => shelf.clear(start),
    start,
  };
}

export function setIdentity(jwt) {
  identity = jwt ? String(jwt).trim() : "";
  claims = identity ? claimsIn(identity) : null;
}

function claimsIn(jwt) {
  try {
    const bytes = atob(jwt.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    const json = new TextDecoder().decode(Uint8Array.from(bytes, (each) => each.charCodeAt(0)));
    const found = JSON.parse(json);
    return { ...found, sub: String(found.sub).toWellFormed() };
  } catch {
    return { sub: "" };
  }
}

/** Whoever was signed in here before may have left without signing out. */
export function dropOthersBelongings() {
  const { start } = belongings();
  for (const name of ofTab.names(SIGNED_IN)) if (!name.startsWith(start)) ofTab.set(name, null);
}

/** Tabs that ask for a token at the same moment give the same seed, and so get one visitor. */
export function seed() {
  if (!shared.get(SEED)) shared.set(SEED, randomId());
  return shared.get(SEED);
}

export function setAnonymousToken(value) {
  shared.set(TOKEN, value);
  shared.set(SEED, null);
}
