// Who waits to be let in, who has been, and who has opted out.

import { can, get, post, routePath } from "./api.js";
import { ask } from "./dialogs.js";
import { h, put } from "./dom.js";
import { fullTime } from "./format.js";
import { liveTable } from "./live.js";
import {
  button,
  empty,
  field,
  heading,
  input,
  muted,
  row,
  select,
  theirs,
  time,
} from "./widgets.js";

const PHONE_KINDS = ["twilio", "whatsapp"];
const SOURCES = {
  sender: "the sender",
  provider: "the sender, and the provider blocks it too",
  operator: "an operator",
};

const addressOf = ({ address }) => (address ? theirs(address) : muted("not stored"));
const named = ({ address, route }) => [
  h("strong", null, theirs(address ?? "This sender")),
  ` on ${route}`,
];
const section = (title, ...tools) => h("div.heading", null, h("h2", null, title), row(tools));

function decide(sender, verb, effect) {
  return ask({
    title: `${verb} ${sender.code}?`,
    content: h("p", null, named(sender), effect),
    verb,
    danger: verb === "Refuse",
    action: () => post(`api/senders/${verb.toLowerCase()}`, { code: sender.code }),
  });
}

function revoke(sender, verb) {
  const effect = " becomes a stranger again: their next message gets a code, and no turn.";
  return ask({
    title: `${verb} this sender?`,
    content: h("p", null, named(sender), effect),
    verb,
    danger: sender.status === "approved",
    action: () => post(`${routePath(sender.route)}/senders/revoke`, { id: sender.id }),
  });
}

function add(routes) {
  const [route, address] = [select("Route", routes), input({ required: true })];
  return ask({
    title: "Let an address in",
    content: [field("Route", route), field("Address", address)],
    verb: "Add",
    action: () => post(`${routePath(route.value)}/senders`, { address: address.value }),
  });
}

function pairing(signal, routes) {
  const change = (label, action, style = "small") =>
    can("write") && button(label, () => action().then(refresh), { class: style });
  const refresh = () => Promise.all([waiting.refresh(), decided.refresh()]);
  const who = (sender) => [addressOf(sender), h("div", null, muted(`on ${sender.route}`))];
  const mayWrite = " can then write to the agent. Approve only a code from someone you know.";
  const waiting = liveTable(signal, {
    label: "Waiting senders",
    none: "Nobody is waiting.",
    readPage: (page) => get("api/senders", { ...page, status: "waiting" }, signal),
    columns: {
      Code: (sender) => [
        h("code.unbroken", null, sender.code),
        h("div", null, muted("until "), time(sender.expires_at)),
      ],
      Sender: who,
      Actions: (sender) =>
        row(
          change("Approve", () => decide(sender, "Approve", mayWrite)),
          change("Refuse", () => decide(sender, "Refuse", " is not told, and gets no other code.")),
        ),
    },
  });
  let status = "approved";
  const decided = liveTable(signal, {
    label: "Decided senders",
    none: "Nobody yet.",
    readPage: (page) => get("api/senders", { ...page, status }, signal),
    columns: {
      Sender: who,
      Since: (sender) => time(sender.since),
      Actions(sender) {
        const verb = sender.status === "approved" ? "Revoke" : "Unblock";
        return change(verb, () => revoke(sender, verb), "small caution");
      },
    },
  });
  const statuses = [
    ["approved", "Approved"],
    ["refused", "Refused"],
  ];
  return [
    section("Waiting"),
    waiting.element,
    section(
      "Decided",
      select("Decision", statuses, status, (chosen) => {
        status = chosen;
        decided.restart();
      }),
      change("Add an address", () => add(routes), ""),
    ),
    decided.element,
  ];
}

function optOuts(signal, routes) {
  let route = routes[0];
  const result = h("div", { role: "status" });
  const changed = () => {
    put(result);
    return restart();
  };
  const optIn = (each) =>
    can("write") &&
    each.address &&
    button(
      "Opt in",
      () =>
        ask({
          title: "Opt this address in again?",
          content: h("p", null, named(each), " can then be written to. Do it only if they agreed."),
          verb: "Opt in",
          danger: true,
          action: () => post(`${routePath(each.route)}/opt-outs/remove`, { address: each.address }),
        }).then((done) => done && changed()),
      { class: "small caution" },
    );
  const { element, refresh, restart } = liveTable(signal, {
    label: "Opt-outs",
    none: "Nobody has opted out.",
    readPage: (page) => get(`${routePath(route)}/opt-outs`, page, signal),
    columns: {
      Address: addressOf,
      By: (each) => SOURCES[each.source],
      Since: (each) => time(each.since),
      Actions: optIn,
    },
  });
  function show(found) {
    const { address } = found;
    async function optOut() {
      show(await post(`${routePath(found.route)}/opt-outs`, { address }));
      await refresh();
    }
    const mayOptOut = can("operate") || can("write");
    const [state, action] = found.opted_out
      ? [` opted out on ${fullTime(found.since)}.`, optIn(found)]
      : [" has not opted out.", mayOptOut && button("Opt out", optOut, { class: "small" })];
    put(result, row(h("p", null, named(found), state), action));
  }
  const label = "Phone number";
  const typed = input({
    type: "search",
    required: true,
    "aria-label": label,
    placeholder: label,
    oninput: () => put(result),
  });
  async function check() {
    if (!form.reportValidity()) return;
    const address = typed.value;
    const found = await post(`${routePath(route)}/opt-outs/lookup`, { address });
    if (typed.value === address && found.route === route) show(found);
  }
  const form = h(
    "form.row",
    { onsubmit: (event) => event.preventDefault() },
    typed,
    button("Check", check, { type: "submit" }),
  );
  return [
    section(
      "Opt-outs",
      select("Route of opt-outs", routes, route, (chosen) => {
        route = chosen;
        changed();
      }),
    ),
    h("div.card.lookup", null, form, result),
    element,
  ];
}

export async function sendersScreen(signal) {
  const { items } = await get("api/conversations");
  const names = (wanted) =>
    items.filter(({ broken, config }) => !broken && wanted(config)).map(({ name }) => name);
  const paired = names((config) => config.allow === "pairing");
  const phones = names((config) => config.opt_outs && PHONE_KINDS.includes(config.channel.kind));
  return [
    heading("Senders"),
    paired.length ? pairing(signal, paired) : empty('No route has allow = "pairing".'),
    phones.length > 0 && optOuts(signal, phones),
  ];
}
