// Routes: those from the file are shown, and those made at the doors can be changed.

import { call, can, get, routePath } from "./api.js";
import { ask, show } from "./dialogs.js";
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { liveTable } from "./live.js";
import { routeForm, settingLabel } from "./route-form.js";
import { badge, button, field, heading, input, json, muted, row, toast } from "./widgets.js";

const STARTER = { agent: "echo", channel: { kind: "api" } };

const isTable = (value) => value?.constructor === Object;
const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/** Two edits of `base` in one table. Where both changed a setting, the saved one stays. */
function merge(base, typed, saved) {
  const theirs = [];
  const clashes = [];
  function pick(was, mine, now, path) {
    if ([was, mine, now].every(isTable)) {
      const keys = Object.keys({ ...now, ...mine, ...was });
      return Object.fromEntries(keys.map((k) => [k, pick(was[k], mine[k], now[k], [...path, k])]));
    }
    if (same(was, now)) return mine;
    theirs.push(settingLabel(path.join(".")));
    if (!same(mine, was) && !same(mine, now)) clashes.push([theirs.at(-1), mine]);
    return now;
  }
  return { merged: pick(base, typed, saved, []), theirs, clashes };
}

/**
 * @param {any} [route]
 * @param {object} [table]
 * @param {unknown} [remark]
 */
async function edit(route, table = route?.config ?? STARTER, remark = null) {
  const name = input({
    required: true,
    pattern: "[a-z0-9\\-]{1,64}",
    title: "1 to 64 of a-z, 0-9 and -",
    value: route?.name,
    readonly: Boolean(route),
  });
  const form = await routeForm(table);
  const saved = await ask({
    title: route ? `Edit ${route.name}` : "New route",
    content: [
      remark && h("p.notice", null, remark),
      field("Name", name),
      form.element,
      route &&
        h("p.muted", null, "Leave a masked value as it is to keep it, or replace all of it."),
    ],
    verb: "Save",
    action: () =>
      call("PUT", routePath(name.value), {
        body: form.read(),
        only: route ? { "If-Match": route.etag } : { "If-None-Match": "*" },
      }).catch(form.reword),
    async recover(error) {
      if (error.code !== "route_changed") return;
      const now = await get(routePath(route.name)).catch(() => null);
      if (!now) return;
      return {
        content: h("p", null, "Nothing was saved."),
        verb: "Review both changes",
        action: () => ({ now, typed: form.read() }),
      };
    },
  });
  if (!saved?.now) return;
  const { merged, theirs, clashes } = merge(route.config, saved.typed, saved.now.config);
  const lost = clashes.map(
    ([key, value = null]) =>
      ` You both changed ${key}: theirs is below, and yours was ${JSON.stringify(value)}.`,
  );
  const changed = theirs.join(", ") || "nothing that is shown here";
  const kept = " Your other changes are below, not yet saved.";
  return edit(saved.now, merged, [`Someone else changed ${changed}.`, lost, kept]);
}

function remove({ name, etag }) {
  const typed = input({ required: true });
  return ask({
    title: `Delete ${name}?`,
    content: [
      h("p", null, "The threads that are on this route alone are erased. This cannot be undone."),
      h(
        "p",
        null,
        "A linked person's thread that another route shares stays, with what they wrote on this one. To erase that too, erase the person first.",
      ),
      h("p", null, "Keys lose this route, and those that have no other are revoked."),
      field("Type the route's name", typed),
    ],
    verb: "Delete",
    danger: true,
    async action() {
      if (typed.value.trim().toLowerCase() !== name)
        throw new Error("That is not the route's name.");
      const gone = await call("DELETE", routePath(name), { only: { "If-Match": etag } });
      const keys = gone.keys_revoked.length;
      const revoked = keys ? ` Revoked ${count(keys, "key")}.` : "";
      toast(`Deleted, with ${count(gone.threads_erased, "thread")}.${revoked}`);
    },
  });
}

export async function routesScreen(signal) {
  const { element, refresh } = liveTable(signal, {
    label: "Routes",
    none: "This key reaches no route.",
    readPage: () => get("api/conversations", {}, signal),
    columns: {
      Route: (route) => [
        h("strong", null, route.name),
        route.broken && h("div", null, badge("broken"), " ", muted(route.broken)),
      ],
      Channel: (route) => route.config?.channel.kind,
      Agent: (route) => route.config?.agent,
      Overlap: (route) => route.config?.overlap,
      "Turns an hour": ({ config }) =>
        config && (config.turns_per_hour ? number(config.turns_per_hour) : "no cap"),
      "Defined in": (route) => (route.source === "file" ? "the route file" : "the database"),
      Actions: (route) =>
        row(
          route.config &&
            button("Show", () => show(route.name, json(route.config)), { class: "small" }),
          can("write") &&
            route.source !== "file" && [
              button("Edit", () => edit(route).then(refresh), { class: "small" }),
              button("Delete", () => remove(route).then(refresh), { class: "small caution" }),
            ],
        ),
    },
  });
  return [
    heading("Routes", can("write") && button("New route", () => edit().then(refresh))),
    element,
  ];
}
