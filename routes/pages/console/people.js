// Finding someone by an address, and the people whose addresses are linked.

import { can, get, post, routeNames } from "./api.js";
import { ask } from "./dialogs.js";
import { h, put } from "./dom.js";
import { erase } from "./erasing.js";
import { count, threadName } from "./format.js";
import { liveTable } from "./live.js";
import { openThread } from "./place.js";
import {
  button,
  empty,
  heading,
  input,
  muted,
  row,
  saveJson,
  select,
  theirs,
  time,
} from "./widgets.js";

const threadLink = ({ routes, thread_id }) =>
  button(theirs(threadName(thread_id)), () => openThread({ route: routes[0], thread_id }), {
    class: "link",
  });

function holdings({ threads, group_messages, states, pairings }, subject, name, erased) {
  const eraseAll = async () => (await erase(subject, name)) && erased();
  return [
    h(
      "p",
      null,
      `${count(threads.length, "thread")}, ${count(group_messages, "group message")} and ${count(states, "state key")}.`,
      pairings > 0 && ` Also ${count(pairings, "pairing")}.`,
    ),
    h(
      "ul.plain",
      null,
      threads.map((thread) =>
        h("li", null, threadLink(thread), muted(` on ${thread.routes.join(", ")}`)),
      ),
    ),
    row(
      button("Export all", async () => saveJson("export", await post("api/export", subject))),
      can("write") && button("Erase all", eraseAll, { class: "caution" }),
    ),
  ];
}

/** Each has buttons of their own, so that nothing reaches two strangers at once. */
function candidates(address, found, erased) {
  const warning =
    found.length > 1
      ? `This matches ${found.length} people who are not known to be the same.`
      : "This matches only another country's number. Check that it is the one you mean.";
  return [
    h("p.notice", null, warning),
    found.map((each) => {
      const name = each.addresses.map((one) => `${one.address} on ${one.route}`).join(", ");
      return h(
        "section",
        { "aria-label": name },
        h("h3", null, theirs(name)),
        holdings(each, { address, candidate: each.id }, name, erased),
      );
    }),
  ];
}

function lookup(refresh) {
  const label = "Phone number, email address or user id";
  const [typed, result] = [
    input({
      type: "search",
      required: true,
      "aria-label": label,
      placeholder: label,
      "data-key": "/",
      // Its buttons erase, so a result never stands under another address.
      oninput: () => put(result),
    }),
    h("div", { role: "status" }),
  ];
  async function look() {
    const address = typed.value.trim();
    if (!address) return;
    put(result);
    const found = await post("api/lookup", { address });
    if (typed.value.trim() !== address) return;
    const erased = () => {
      put(result);
      return refresh();
    };
    if (found.candidates.length) return put(result, candidates(address, found.candidates, erased));
    const { threads, people, group_messages, states, pairings } = found;
    if (threads.length + people.length + group_messages + states + pairings)
      return put(result, holdings(found, { address }, address, erased));
    const unread = found.unread_routes.join(", ");
    put(
      result,
      empty(
        unread
          ? `To look on ${unread}, give + and the number's country code.`
          : "Nothing is held about this address.",
      ),
    );
  }
  const form = h(
    "form.row",
    { onsubmit: (event) => event.preventDefault() },
    typed,
    button("Look up", look, { type: "submit" }),
  );
  return h(
    "section.card.lookup",
    null,
    h("h2", null, "Find everything about an address"),
    form,
    result,
  );
}

async function link() {
  const routes = await routeNames();
  const pairs = [1, 2].map((n) => [
    select(`Route ${n}`, routes),
    input({ required: true, "aria-label": `Address ${n}`, placeholder: "Address" }),
  ]);
  return ask({
    title: "Link two addresses",
    content: [
      h(
        "p",
        null,
        "From now on they share one thread, and the agent reads what each wrote before.",
      ),
      pairs.map((pair) => row(pair)),
    ],
    verb: "Link",
    action: () =>
      post("api/people", {
        addresses: pairs.map(([route, address]) => ({
          route: route.value,
          address: address.value,
        })),
      }),
  });
}

function unlink(person, address) {
  return ask({
    title: "Unlink this address?",
    content: h(
      "p",
      null,
      h("strong", null, theirs(address.address)),
      " gets a thread of its own again. What it wrote stays in the person's thread.",
    ),
    verb: "Unlink",
    action: () => post(`api/people/${person.person_id}/unlink`, address),
  });
}

export async function peopleScreen(signal) {
  const change = (label, action, style) =>
    can("write") && button(label, () => action().then(refresh), { class: style });
  const exportPerson = async (person) =>
    saveJson("export", await get(`api/people/${person.person_id}/export`));
  const { element, refresh } = liveTable(signal, {
    label: "People",
    none: "No addresses have been linked.",
    readPage: (page) => get("api/people", page, signal),
    columns: {
      Person: threadLink,
      Addresses: (person) =>
        person.addresses.map((each) =>
          row(
            muted(each.route),
            theirs(each.address),
            change("Unlink", () => unlink(person, each), "small quiet"),
          ),
        ),
      Linked: (person) => time(person.created_at),
      Actions: (person) =>
        row(
          button("Export", () => exportPerson(person), { class: "small" }),
          change(
            "Erase",
            () => erase({ person_id: person.person_id }, threadName(person.thread_id)),
            "small caution",
          ),
        ),
    },
  });
  return [
    heading("People", change("Link addresses", link)),
    lookup(refresh),
    h("h2", null, "Linked people"),
    element,
  ];
}
