// Signing in, and the frame round the screens.

import { act, guardActions } from "./actions.js";
import { can, session, signIn, signOut } from "./api.js";
import { auditScreen } from "./audit.js";
import { deliveriesScreen } from "./deliveries.js";
import { h, put } from "./dom.js";
import { inboxScreen } from "./inbox.js";
import { keysScreen } from "./keys.js";
import { succession } from "./live.js";
import { resumeSending } from "./outgoing.js";
import { overviewScreen } from "./overview.js";
import { peopleScreen } from "./people.js";
import { go, here } from "./place.js";
import { receiptsScreen } from "./receipts.js";
import { routesScreen } from "./routes.js";
import { sendersScreen } from "./senders.js";
import { listenForShortcuts, showShortcuts } from "./shortcuts.js";
import { recall, remember } from "./tab.js";
import { threadsScreen } from "./threads.js";
import { setTitle, watchInbox } from "./watching.js";
import { button, empty, field, heading, input, select } from "./widgets.js";

const THEME = "threadbridge.theme";
const SCREENS = [
  { name: "Inbox", key: "i", grants: ["read"], draw: inboxScreen },
  { name: "Overview", key: "o", grants: ["read"], draw: overviewScreen },
  { name: "Threads", key: "t", grants: ["read"], draw: threadsScreen },
  { name: "Deliveries", key: "d", grants: ["read"], draw: deliveriesScreen },
  { name: "People", key: "p", grants: ["read"], draw: peopleScreen },
  { name: "Senders", key: "s", grants: ["read"], draw: sendersScreen },
  { name: "Routes", key: "r", grants: ["read", "write"], draw: routesScreen },
  { name: "Keys", key: "k", grants: ["admin"], draw: keysScreen },
  { name: "Receipts", key: "e", grants: ["read"], draw: receiptsScreen },
  { name: "Audit", key: "a", grants: ["read"], draw: auditScreen },
].map((screen) => ({ ...screen, id: screen.name.toLowerCase() }));

const app = document.getElementById("app");
const brand = () =>
  h("p.brand", null, h("img", { src: "console/icon.svg", alt: "" }), "Threadbridge");

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem(THEME, theme);
}

function askForKey(why) {
  const key = input({ type: "password", required: true, autocomplete: "current-password" });
  const trouble = h("p.error", { role: "alert" }, why);
  function onsubmit(event) {
    event.preventDefault();
    act(submit, () => signIn(key.value.trim()).then(start, (error) => put(trouble, error.message)));
  }
  const hint = h(
    "p.muted",
    null,
    "Use the admin key, or one made with it. It is kept until this tab closes.",
  );
  const submit = h("button.primary", null, "Sign in");
  const form = h(
    "form.card",
    { onsubmit },
    brand(),
    h("h1", null, "Sign in"),
    field("Key", key),
    hint,
    trouble,
    submit,
  );
  put(app, h("main.sign-in", null, form));
  key.focus();
}

function sidebar(screens, links) {
  const themes = [
    ["", "System theme"],
    ["light", "Light"],
    ["dark", "Dark"],
  ];
  const grants = can("admin") ? "Admin key" : `${session.name} may ${session.grants.join(", ")}`;
  return h(
    "header.sidebar",
    null,
    brand(),
    h("nav", { "aria-label": "Screens" }, links),
    h(
      "div.session",
      null,
      h("p.muted", null, grants, session.routes && ` on ${session.routes.join(", ")}`),
      select("Theme", themes, localStorage.getItem(THEME), setTheme),
      button("Shortcuts", () => showShortcuts(screens), { "data-key": "?", class: "quiet" }),
      button("Sign out", signOut, { class: "quiet" }),
    ),
  );
}

function start() {
  const screens = SCREENS.filter((screen) => screen.grants.some(can));
  const links = screens.map(({ id, name }) => h("a", { href: `#${id}` }, name));
  const main = h("main", { tabindex: -1 });
  const nextSignal = succession(new AbortController().signal);
  const named = () => screens.find(({ id }) => id === here().screen) ?? screens[0];
  let screen;
  async function draw() {
    screen = named();
    if (!screen)
      return put(
        main,
        heading("Console"),
        empty("This key cannot read. The console needs the read grant."),
      );
    const signal = nextSignal();
    if (here().screen !== screen.id) history.replaceState(null, "", `#${screen.id}`);
    // On a slow network, the last screen must not take presses and keys meanwhile.
    put(main, empty("Loading…"));
    for (const link of links) link.ariaCurrent = link.hash === `#${screen.id}` ? "page" : null;
    setTitle(`${screen.name} · Threadbridge`);
    const content = await screen
      .draw(signal)
      .catch((error) => [
        heading(screen.name, button("Try again", draw)),
        h("p.notice.bad", { role: "alert" }, error.message),
      ]);
    if (signal.aborted) return;
    main.className = screen.id;
    put(main, content).focus();
  }
  put(app, h("div.frame", null, sidebar(screens, links), main));
  // A move within a screen is that screen's to follow.
  addEventListener("hashchange", () => named() !== screen && draw());
  listenForShortcuts(screens, go);
  if (can("read")) watchInbox(links[0]);
  resumeSending();
  draw();
}

setTheme(localStorage.getItem(THEME) ?? "");
guardActions();
if (session.key) signIn(session.key).then(start, (error) => askForKey(error.message));
else askForKey(recall("signed out"));
remember("signed out", null);
