// A form for a table of settings, made from its JSON Schema. A field writes to the table only when
// it is edited, so a masked credential, or a key that the form cannot show, goes back as it came.

import { h } from "./dom.js";
import { words } from "./format.js";
import { input, select } from "./widgets.js";

const CAPITALS = /\b(api|url|id|sid|imap|smtp|ca|dm)\b/g;
const OF_MANY_LINES = /certificates|greeting|private_key/;
const LONG_CHARS = 40;

export function labelOf(key) {
  const label = words(key).replace(CAPITALS, (word) => word.toUpperCase());
  return label[0].toUpperCase() + label.slice(1);
}

/** The shapes that a value may have, other than null. */
function shapesOf(schema, root) {
  if (schema.$ref) return shapesOf(root.$defs[schema.$ref.split("/").at(-1)], root);
  if (schema.anyOf) return schema.anyOf.flatMap((each) => shapesOf(each, root));
  return schema.type === "null" ? [] : [schema];
}

const isList = (shape) => shape.type === "array" && shape.items?.type === "string";

// Each of these makes a control. `set(undefined)` leaves the key to its default.

function lines(_shape, value, set) {
  const read = (text) => text.split("\n").flatMap((line) => line.trim() || []);
  const oninput = ({ target }) => set(read(target.value));
  const attributes = { rows: 2, placeholder: "One on each line", spellcheck: "false", oninput };
  return h("textarea", attributes, value?.join("\n"));
}

function choice(shape, value, set, { fallback }) {
  const options = fallback == null ? [["", "Default"], ...shape.enum] : shape.enum;
  return select(null, options, value ?? fallback, (chosen) => set(chosen || undefined));
}

/** As `allow` is: one of a few words, or a list. */
function choiceOrLines(shape, value, set, { label }) {
  const listed = Array.isArray(value);
  const list = lines(shape, listed ? value : [], set);
  Object.assign(list, { hidden: !listed, ariaLabel: `${label}: the list` });
  const options = [["", "Default"], ...shape.enum, ["[]", "only those listed"]];
  const chooser = select(label, options, listed ? "[]" : value, (chosen) => {
    list.hidden = chosen !== "[]";
    if (list.hidden) set(chosen || undefined);
    else list.dispatchEvent(new Event("input"));
  });
  return [chooser, list];
}

function amount(shape, value, set, { fallback, required }) {
  return input({
    type: "number",
    step: shape.type === "integer" ? 1 : "any",
    min: shape.minimum,
    max: shape.maximum,
    value,
    required,
    placeholder: fallback,
    oninput: ({ target }) => set(target.value ? Number(target.value) : undefined),
  });
}

function text(shape, value, set, { key, fallback, required }) {
  const secret = shape.format === "password";
  // A notice is turned off by emptying it, so an empty text counts where a text is the default.
  const mayBeEmpty = typeof fallback === "string" && !shape.format && !shape.minLength;
  const oninput = ({ target }) => set(target.value || (mayBeEmpty ? "" : undefined));
  const shown = value ?? (mayBeEmpty ? fallback : null);
  const attributes = { required, oninput, placeholder: mayBeEmpty ? null : fallback };
  const long = !shape.format && (fallback?.length > LONG_CHARS || shown?.includes("\n"));
  if (long || OF_MANY_LINES.test(key)) return h("textarea", { ...attributes, rows: 2 }, shown);
  if (!secret) return input({ ...attributes, value: shown });
  return input({
    ...attributes,
    type: "password",
    value,
    // Or the browser would fill in the operator's own key.
    autocomplete: "new-password",
    // What is typed or pasted then takes the mask's place.
    onfocus: ({ target }) => target.select(),
  });
}

function anything(_shape, value, set) {
  function oninput({ target }) {
    try {
      set(target.value.trim() ? JSON.parse(target.value) : undefined);
      target.setCustomValidity("");
    } catch (error) {
      target.setCustomValidity(`This is not JSON: ${error.message}`);
    }
  }
  const shown = value == null ? "" : JSON.stringify(value, null, 2);
  return h("textarea.code", { rows: 2, placeholder: "JSON", spellcheck: "false", oninput }, shown);
}

function controlFor(shapes) {
  const [shape] = shapes;
  if (shapes.length > 1)
    return shapes.length === 2 && shapes.some(isList) && shapes.some((each) => each.enum)
      ? choiceOrLines
      : anything;
  if (shape.enum) return choice;
  if (isList(shape)) return lines;
  return { string: text, integer: amount, number: amount }[shape.type] ?? anything;
}

/** A part that is folded away. It opens if the browser has a complaint about a field in it. */
export function folded(title, fields) {
  const element = h("details.fold", null, h("summary", null, title), h("div.fields", null, fields));
  element.addEventListener("invalid", () => (element.open = true), { capture: true });
  return element;
}

/**
 * The fields for some `keys` of `table`, which lies at `path`. `changed` is called after an edit.
 * @param {any} schema
 * @param {any} table
 * @param {string[]} keys
 * @param {{root?: any, path?: string, changed?: () => void}} [options]
 */
export function fieldsOf(schema, table, keys, options = {}) {
  const { root = schema, path = "", changed = () => {} } = options;
  function fieldFor(key) {
    const [property, label] = [schema.properties[key], labelOf(key)];
    const shapes = shapesOf(property, root);
    const shape = shapes.find((each) => each.enum) ?? shapes[0];
    function set(value) {
      if (value === undefined) delete table[key];
      else table[key] = value;
      changed();
    }
    if (shapes.length === 1 && shape.properties) {
      const inner = { ...table[key] };
      const keep = () => set(Object.values(inner).some((each) => each != null) ? inner : undefined);
      return folded(
        label,
        fieldsOf(shape, inner, Object.keys(shape.properties), {
          root,
          path: `${path}${key}.`,
          changed: keep,
        }),
      );
    }
    if (shapes.length === 1 && shape.type === "boolean") {
      const oninput = ({ target }) => set(target.checked);
      const checked = table[key] ?? property.default;
      return h("label.check", null, h("input", { type: "checkbox", checked, oninput }), label);
    }
    // A table within may be left out whole.
    const required = schema === root && schema.required?.includes(key);
    const about = { key, label, required, fallback: property.default };
    const control = controlFor(shapes)(shape, table[key], set, about);
    const hint = property.description && h("small.muted", null, property.description);
    return h("label.field", null, h("span", null, label), control, hint);
  }
  return keys.map((key) => {
    const field = fieldFor(key);
    field.dataset.setting = path + key;
    return field;
  });
}
