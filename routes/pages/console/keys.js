// Making and revoking keys.

import { call, get, post, routeNames } from "./api.js";
import { ask, show } from "./dialogs.js";
import { h } from "./dom.js";
import { liveTable } from "./live.js";
import { badge, button, field, heading, input, muted, row, theirs, time } from "./widgets.js";

const GRANTS = {
  read: "see threads, people and deliveries",
  operate: "take over, reply, answer, cancel and retry",
  write: "redact, delete, erase and change routes",
  send: "post messages to an api route",
};

function choices(legend, values, explain) {
  const box = (value) =>
    h(
      "label.check",
      null,
      h("input", { type: "checkbox", value }),
      value,
      explain && muted(explain[value]),
    );
  const element = h("fieldset", null, h("legend", null, legend), values.map(box));
  return {
    element,
    chosen: () => [...element.querySelectorAll(":checked")].map((each) => each.value),
  };
}

async function create() {
  const name = input({ maxlength: 100 });
  const grants = choices("Grants", Object.keys(GRANTS), GRANTS);
  const routes = choices("Only these routes (none ticked means all)", await routeNames());
  const made = await ask({
    title: "New key",
    content: [field("Name", name), grants.element, routes.element],
    verb: "Create",
    action() {
      if (!grants.chosen().length) throw new Error("Choose at least one grant.");
      return post("api/keys", {
        name: name.value,
        grants: grants.chosen(),
        routes: routes.chosen().length ? routes.chosen() : null,
      });
    },
  });
  if (!made) return;
  const secret = input({
    readonly: true,
    value: made.key,
    class: "code",
    "data-unsaved": true,
    onfocus: () => secret.select(),
  });
  await show(
    "Copy the key now",
    field("Key", secret),
    h("p.muted", null, "It is not stored, and cannot be shown again."),
  );
}

function revoke(key) {
  return ask({
    title: "Revoke this key?",
    content: h(
      "p",
      null,
      h("strong", null, theirs(key.name || `Key ${key.id}`)),
      " stops working at once.",
    ),
    verb: "Revoke",
    danger: true,
    action: () => call("DELETE", `api/keys/${key.id}`),
  });
}

export async function keysScreen(signal) {
  const { element, refresh } = liveTable(signal, {
    label: "Keys",
    none: "There is only the admin key.",
    readPage: (page) => get("api/keys", page, signal),
    columns: {
      Id: (key) => h("code", null, key.id),
      Name: (key) => theirs(key.name),
      Grants: (key) => row(key.grants.map((grant) => badge(grant))),
      Routes: (key) => key.routes?.join(", ") ?? muted("all"),
      Created: (key) => time(key.created_at),
      Actions: (key) =>
        button("Revoke", () => revoke(key).then(refresh), { class: "small caution" }),
    },
  });
  return [
    heading(
      "Keys",
      button("New key", () => create().then(refresh)),
    ),
    element,
  ];
}
