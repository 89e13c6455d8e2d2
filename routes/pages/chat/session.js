// Following the conversation of whoever is chatting, as they start afresh, sign in and sign out.

import { giveBack, restore } from "./composer.js";
import { post, Refusal, rest } from "./connection.js";
import { addAside } from "./log.js";
import { flush, on, takeLost } from "./outbox.js";
import { complain, confirmed, label, settings, told, ui } from "./page.js";
import { embedded, tellSite } from "./site.js";
import { hearers, ofTab, shared, tellTabs } from "./storage.js";
import { follow } from "./tabs.js";
import { countUnread, READ } from "./unread.js";
import * as view from "./view.js";
import * as visitor from "./visitor.js";

const DECLINED = "declined";
// If a message that was taken has not come back by then, the stream is dead.
const ECHO_MS = 2500;

let stream = /** @type {ReturnType<typeof follow> | null} */ (null);
let following = /** @type {string | null | undefined} */ (undefined);
let carrying = false;
// Tokens refused in a row. A site whose secret is wrong answers each refusal with another.
let [refusals, telling] = [0, 0];

/** Catch up with who is chatting now. */
function sync() {
  const who = visitor.who();
  if (who !== following) {
    // A first token changes nothing that is shown.
    if (following) view.reset();
    view.state.known = !who || following === null;
    following = who;
    listen();
  }
  view.refresh();
}

function listen() {
  stream?.end();
  clearTimeout(telling);
  view.state.locked = false;
  ui.account.hidden = true;
  ui.leave.hidden = !visitor.claims || embedded;
  ui.restart.hidden = Boolean(visitor.claims);
  stream = following ? follow(following, { onEvent, onTrouble, onRefused }) : null;
  countUnread();
}

/** The same conversation under another token. The tabs that have not heard follow the storage. */
function renew({ token }) {
  if (visitor.anonymousToken() !== following) return;
  visitor.setAnonymousToken(token);
  following = token;
  listen();
}

function onEvent(name, data, first) {
  if (name === "token") return renew(data);
  for (const [id, { at }] of first ? view.taken : []) {
    if (Date.now() - at >= ECHO_MS) view.taken.delete(id);
  }
  view.onEvent(name, data, first);
  if (name === "update") countUnread();
  if (!first) return;
  refusals = 0;
  flush();
  if (!visitor.claims) return;
  ui.account.textContent = label("signed_in", { name: accountName() });
  ui.account.hidden = false;
  carryOver();
}

const accountName = () => visitor.claims?.name || visitor.claims?.email || visitor.claims?.sub;

function onTrouble() {
  view.state.troubled.add("stream");
  view.refresh();
}

/** Says whether to stop trying. */
function onRefused(error) {
  // It has been replaced meanwhile.
  if (error.token !== visitor.token()) return false;
  if (!visitor.claims) {
    // An anonymous token ends with the secret key, unless it was renewed in time.
    // The next message opens a new chat.
    visitor.setAnonymousToken(null);
    sync();
    return true;
  }
  if (view.state.locked) return true;
  stream?.end();
  view.reset();
  [stream, view.state.locked, ui.account.hidden] = [null, true, true];
  view.refresh();
  countUnread();
  complain(told(label("expired")));
  // The gateway takes any other for an anonymous visitor's.
  const reason = error.token.includes(".") ? error.message : "the identity token is not a JWT";
  const waitMs = Math.min(2 ** refusals++ - 1, 60) * 1000;
  telling = setTimeout(() => tellSite("expired", { reason }), waitMs);
  console.warn(`Threadbridge: ${reason}`);
  return true;
}

export function identify(jwt) {
  const before = visitor.who();
  visitor.setIdentity(jwt);
  if (visitor.claims) visitor.dropOthersBelongings();
  const another = following === undefined || visitor.who() !== before;
  if (another || view.state.locked) complain(null);
  if (another) restore();
  else if (view.state.locked) listen();
  sync();
  const lost = takeLost();
  if (lost.length) {
    giveBack(lost.filter(Boolean).join("\n"));
    complain(told(label("files_lost")));
  }
  flush();
}

// A link or a stranger's frame could sign a visitor in as someone else, who would then be handed
// their conversation. So only a listed site may do it without asking.
async function carryOver() {
  const [anonymous, own, token] = [visitor.belongings(null), following, visitor.anonymousToken()];
  const declined = () => ofTab.get(DECLINED) === own;
  if (carrying || !(token || anonymous.names().length) || declined()) return;
  carrying = true;
  const vouched = parent !== window && !settings.framedByAnyone;
  const warning = label("keep_warning", { name: accountName() });
  if (!vouched && !(await confirmed(label("keep_chat"), warning, label("keep")))) {
    ofTab.set(DECLINED, own);
  }
  for (let failures = 0; following === own && !declined(); failures++) {
    try {
      if (token) await post("sign-ins", { token }, failures);
    } catch (error) {
      // 409 says that a turn is under way.
      if (!(error instanceof Refusal && error.final) || error.status === 409) {
        await rest(failures);
        continue;
      }
      // Any other than a dead token stays as it is, and is not offered again.
      if (error.status !== 400) {
        ofTab.set(DECLINED, own);
        break;
      }
    }
    if (following === own) adopt(anonymous, token);
    break;
  }
  carrying = false;
}

function adopt(anonymous, token) {
  if (visitor.anonymousToken() === token) visitor.setAnonymousToken(null);
  view.dropArrived(anonymous);
  const own = visitor.belongings();
  for (const name of anonymous.names()) own.set(name, own.get(name) ?? anonymous.get(name));
  anonymous.clear();
  restore();
  view.refresh();
  flush();
}

export function signOut({ everywhere = true } = {}) {
  if (everywhere) tellTabs({ signedOut: true });
  visitor.setIdentity(null);
  shared.clear();
  ofTab.clear();
  startAfresh();
  tellSite("signedOut");
}

/** Leave the conversation in all tabs, because it was erased or a new one is wanted. */
export function leave(notice) {
  tellTabs({ left: following, notice });
  visitor.belongings().clear();
  shared.set(READ, null);
  if (!visitor.claims) visitor.setAnonymousToken(null);
  startAfresh(notice);
  tellSite("left");
}

function startAfresh(notice = []) {
  following = visitor.who();
  view.reset(notice);
  view.state.known = true;
  complain(null);
  listen();
  restore();
  view.refresh();
}

hearers.add(({ signedOut, left, notice }) => {
  if (signedOut) signOut({ everywhere: false });
  if (!left || (visitor.claims ? left !== following : left.startsWith("user:"))) return;
  if (visitor.claims) visitor.belongings().clear();
  startAfresh(notice);
});

shared.onchange = (name) => {
  if (name === READ) return countUnread();
  if (/\/(draft|chosen)$/.test(name)) return visitor.claims || restore();
  sync();
};

on.change = sync;
on.unauthorised = (error) => !onRefused(error) || !visitor.claims;
on.trouble = (troubled) => {
  view.state.troubled[troubled ? "add" : "delete"]("outbox");
  view.refresh();
};
on.refused = ({ path, body }, error) => {
  if (path === "messages") giveBack(body.text, body.files);
  complain(error);
};
on.taken = ({ path, body }, answer) => {
  view.state.troubled.delete("outbox");
  if (answer.erased) return leave(answer.aside);
  if (path !== "messages") return;
  view.taken.set(body.id, { body, at: Date.now() });
  if (answer.aside.length) addAside(answer.message_id, answer.aside);
  setTimeout(() => view.taken.has(body.id) && stream?.reconnect(), ECHO_MS);
};
