// Who did what.

import { get, routeNames } from "./api.js";
import { h } from "./dom.js";
import { fullTime, words } from "./format.js";
import { liveTable } from "./live.js";
import { remembered } from "./tab.js";
import { badge, heading, muted, select, theirs } from "./widgets.js";

const KINDS = [
  ["", "All actions"],
  ["search_threads,look_up_address,look_up_opt_out", "Searches"],
  ["export_address,export_person", "Exports"],
  [
    "request_erasure,erase_person,delete_thread,redact_messages,forget_command,delete_route",
    "Erasures and deletes",
  ],
  ["approve_sender,refuse_sender,add_sender,revoke_sender", "Pairing"],
  ["opt_out_word,opt_in_word,add_opt_out,remove_opt_out", "Opt-outs"],
  ["put_route,delete_route,create_key,revoke_key", "Routes and keys"],
];
const DIGESTS_SHOWN = 2;

const key = (id, name) => (name ? [theirs(name), " ", muted(`key ${id}`)] : `key ${id}`);

function who({ actor, actor_name }) {
  if (actor === "team") return `${actor_name ?? "Someone"} in the team's chat`;
  return ["admin", "participant"].includes(actor) ? actor : key(actor, actor_name);
}

function named({ digests, ids, key_names }) {
  const more = digests.length - DIGESTS_SHOWN;
  const code = (text) => h("div", null, h("code", null, text));
  return [
    ids.map((id) => (key_names[id] ? h("div", null, key(id, key_names[id])) : code(id))),
    digests.slice(0, DIGESTS_SHOWN).map(code),
    more > 0 &&
      h("details", null, h("summary", null, `${more} more`), digests.slice(-more).map(code)),
  ];
}

function outcome({ outcome, status }) {
  if (outcome === "failed") return badge(outcome, `failed, ${status}`);
  return badge(outcome === "unfinished" ? "pending" : outcome, outcome);
}

export async function auditScreen(signal) {
  const routes = await routeNames();
  const wanted = remembered("audit", { action: "", route: "" });
  if (!routes.includes(wanted.route)) wanted.route = "";
  const { element, restart } = liveTable(signal, {
    label: "Audit log",
    none: "No such action has been logged.",
    readPage: (page) => get("api/audit", { ...page, ...wanted }, signal),
    columns: {
      When: (entry) => h("time", { datetime: entry.at }, fullTime(entry.at)),
      Who: who,
      Action: (entry) => h("span.unbroken", null, words(entry.action)),
      Routes: (entry) => entry.routes.join(", "),
      Named: named,
      Outcome: outcome,
    },
  });
  const filter = (label, name, options) =>
    select(label, options, wanted[name], (chosen) => {
      wanted[name] = chosen;
      restart();
    });
  return [
    heading(
      "Audit",
      filter("Action", "action", KINDS),
      filter("Route", "route", [["", "All routes"], ...routes]),
    ),
    element,
  ];
}
