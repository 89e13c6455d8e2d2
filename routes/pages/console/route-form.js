// A route's settings: as a form for its kind of channel, or as the JSON that the door takes.

import { get } from "./api.js";
import { h, put } from "./dom.js";
import { fieldsOf, folded, labelOf } from "./fields.js";
import { button, field, input, select, toast } from "./widgets.js";

const FIRST_FEW = 3;
const IN_CHANNEL = { path: "channel." };
// A fault starts with the path of its key, which may start with the route's own.
const FAULT = /(^|; )(?:routes\.[a-z0-9-]+\.)?([a-z]\w*(?:\.[\w[\]-]+)*): /gi;

/** What the form calls the setting at a path, such as `channel.api_url` or `allow.0`. */
export function settingLabel(path) {
  const keys = path.replace(/^channel\./, "").split(".");
  return keys
    .map((key) => (/^\d+$/.test(key) ? `line ${Number(key) + 1}` : labelOf(key)))
    .join(", ");
}

/** A refusal in the form's words. The fields that it is about are marked, and unfolded. */
function inWordsOf(body, message) {
  const fields = [...body.querySelectorAll("[data-setting]")];
  const keys = new Set(fields.map(({ dataset }) => dataset.setting.split(".").at(-1)));
  for (const each of body.querySelectorAll("[aria-invalid]")) each.ariaInvalid = null;
  function name(_, before, written) {
    const path = written.toLowerCase();
    const field = fields.findLast(({ dataset }) => `${path}.`.startsWith(`${dataset.setting}.`));
    for (let fold = field?.closest("details"); fold; fold = fold.parentElement.closest("details"))
      fold.open = true;
    field?.querySelector("input, textarea, select")?.setAttribute("aria-invalid", "true");
    // Past a field and its lines, a path only names the shapes that were tried.
    const known = field?.dataset.setting ?? path;
    return `${before}${settingLabel(known + (/\.\d+$/.exec(path.slice(known.length)) ?? ""))}: `;
  }
  return message
    .replace(FAULT, name)
    .replace(/\b[a-z]+(_[a-z]+)+\b/g, (key) => (keys.has(key) ? `“${labelOf(key)}”` : key));
}

function parsed(text) {
  let table;
  try {
    table = JSON.parse(text);
  } catch (error) {
    throw new Error(`The settings are not JSON: ${error.message}`);
  }
  if (typeof table?.channel?.kind !== "string") throw new Error("The settings need channel.kind.");
  return table;
}

/** Those that a route cannot do without, and its credentials. Failing that, the first few. */
function mainKeys(schema, keys) {
  const needed = schema.required ?? [];
  const isSecret = (key) => JSON.stringify(schema.properties[key]).includes('"format":"password"');
  return keys.filter(
    (key, n) => needed.includes(key) || isSecret(key) || (!needed.length && n < FIRST_FEW),
  );
}

/** Resolves to the `element`, `read`, which gives the table as it stands, and `reword` for errors. */
export async function routeForm(initial) {
  let table = structuredClone(initial);
  let typed;
  const [body, channels] = [h("div.route-form"), new Map()];

  async function showForm(next) {
    const { kind } = next.channel;
    const { kinds, agents, route, channel } = await get("api/route-schema", { kind });
    [table, typed] = [next, null];
    channels.set(kind, table.channel);
    const chooser = select(null, kinds, kind, async (chosen) => {
      // Until the fields are the new kind's, nothing can be saved as if they were.
      chooser.setCustomValidity("Its settings are still loading.");
      try {
        await showForm({ ...table, channel: channels.get(chosen) ?? { kind: chosen } });
        body.querySelector("select").focus();
      } catch (error) {
        chooser.value = kind;
        chooser.setCustomValidity("");
        toast(error.message, "bad");
      }
    });
    const agent = input({
      required: true,
      value: table.agent,
      list: "agents",
      oninput: () => (table.agent = agent.value),
    });
    const options = agents.map((value) => h("option", { value }));
    const keysOf = (schema, ...others) =>
      Object.keys(schema.properties).filter((key) => !others.includes(key));
    const main = mainKeys(channel, keysOf(channel, "kind"));
    const rest = keysOf(channel, "kind", ...main);
    put(
      body,
      h(
        "div.fields",
        null,
        field("Channel", chooser),
        field("Agent", [agent, h("datalist", { id: "agents" }, options)]),
        fieldsOf(channel, table.channel, main, IN_CHANNEL),
        fieldsOf(route, table, ["allow"]),
      ),
      rest.length &&
        folded("More on the channel", fieldsOf(channel, table.channel, rest, IN_CHANNEL)),
      folded(
        "Limits, notices and more",
        fieldsOf(route, table, keysOf(route, "agent", "channel", "allow")),
      ),
    );
    put(toggle, "Edit as JSON");
  }
  function showJson() {
    typed = h("textarea.code", { rows: 16, spellcheck: "false" }, JSON.stringify(table, null, 2));
    put(
      body,
      field("Settings, as JSON", typed),
      h("p.muted", null, "The keys are those of the route file."),
    );
    put(toggle, "Edit as a form");
  }
  const read = () => (typed ? parsed(typed.value) : table);
  const toggle = button(
    "",
    () =>
      typed
        ? showForm(read())
        : (body.querySelector(".code:invalid")?.reportValidity() ?? showJson()),
    { class: "link" },
  );
  // A kind that is no longer installed has no schema.
  await showForm(table).catch((error) =>
    error.status === 400 ? showJson() : Promise.reject(error),
  );
  function reword(error) {
    if (error.status === 400 && !typed) error.message = inWordsOf(body, error.message);
    throw error;
  }
  return { element: [body, toggle], read, reword };
}
