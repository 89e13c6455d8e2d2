// What is yet to be sent. It is stored before it leaves, so it outlives a reload, and any tab may
// send it: each goes through it in order, and the id in a body makes a repeat harmless.

import { post, Refusal, rest } from "./connection.js";
import { randomId } from "./page.js";
import { ofTab } from "./storage.js";
import { belongings, seed, setAnonymousToken, token } from "./visitor.js";

const ENTRY = "unsent/";
// Or one entry that the server cannot take would hold up the rest for ever.
const MOST_FAULTS = 4;

/** @typedef {{name: string, path: string, body: any, shown?: string}} Entry */

/** The page's own reactions, which it sets. */
export const on = {
  change() {},
  trouble(_troubled) {},
  taken(_entry, _answer) {},
  refused(_entry, _error) {},
  /** Says whether the token was good enough to try again. */
  unauthorised: (_error) => false,
};

// An entry never changes, and may hold megabytes.
let parsed = new Map();
let sending = false;

/** @returns {Entry[]} */
export function unsent() {
  const own = belongings();
  const read = (name) => parsed.get(name) ?? { name, ...JSON.parse(own.get(name) ?? "{}") };
  parsed = new Map(own.names(ENTRY).map((name) => [name, read(name)]));
  return [...parsed.values()].filter((entry) => entry.path);
}

/** Queue a POST. `body` gets an id, unless the call is safe to repeat as it is.
 * `shown` stands for it in the conversation while it cannot be sent. */
export function enqueue(path, body, { repeatable = false, shown = "" } = {}) {
  const id = randomId();
  const latest = Number.parseInt(unsent().at(-1)?.name.slice(ENTRY.length) ?? "0", 10);
  const name = `${ENTRY}${Math.max(Date.now(), latest + 1)}-${id}`;
  const own = belongings();
  if (!token()) seed();
  if (!own.set(name, JSON.stringify({ path, shown, body: repeatable ? body : { id, ...body } }))) {
    // There was no room for its files. After a reload, its text at least comes back.
    ofTab.set(own.start + name.replace(ENTRY, "lost/"), JSON.stringify(body.text ?? ""));
  }
  on.change();
  flush();
}

export function remove({ name }, own = belongings()) {
  own.set(name, null);
  ofTab.set(own.start + name.replace(ENTRY, "lost/"), null);
}

/** The texts of messages that went with the last page, because they could not be stored. */
export function takeLost() {
  const start = `${belongings().start}lost/`;
  const texts = ofTab.names(start).map((name) => JSON.parse(ofTab.get(name)));
  ofTab.clear(start);
  return texts;
}

export async function flush() {
  if (sending) return;
  sending = true;
  for (let failures = 0, entry = unsent()[0]; entry; entry = unsent()[0]) {
    const own = belongings();
    // The visitor may have started afresh, or signed out, while it was on its way.
    const stillWanted = () => belongings().start === own.start;
    try {
      if (!token()) await getToken(failures);
      if (!stillWanted() || !own.get(entry.name)) continue;
      const answer = await post(entry.path, entry.body, failures);
      remove(entry, own);
      if (stillWanted()) on.taken(entry, answer);
    } catch (error) {
      if (error.status === 401) {
        if (!on.unauthorised(error)) break;
        await rest(failures++);
        continue;
      }
      const breaksServer = error.status === 500 && failures >= MOST_FAULTS;
      if (!(error instanceof Refusal && error.final) && !breaksServer) {
        on.trouble(true);
        await rest(failures++);
        continue;
      }
      const mine = own.get(entry.name) && stillWanted();
      remove(entry, own);
      if (mine) on.refused(entry, error);
    }
    failures = 0;
    on.change();
  }
  sending = false;
  on.trouble(false);
}

async function getToken(failures) {
  const answer = await post("visitors", {}, failures, { "Idempotency-Key": seed() });
  if (!token() && unsent().length) setAnonymousToken(answer.token);
  on.change();
}
