// The form under a question. The gateway reads and checks what is entered, and asks again.

import { enqueue, unsent } from "./outbox.js";
import { element, ui } from "./page.js";
import { belongings } from "./visitor.js";

const DRAFT = "form";
const MOST_RADIOS = 4;
const TYPES = { email: "email", date: "date", time: "time", datetime: "datetime-local" };

// Only a form that answers the visitor's own submit may take the focus.
let submitted = false;

function box({ name, kind, multiline, max_length, initial }, unsigned) {
  const long = multiline || initial.includes("\n");
  const shape = long ? { rows: 3 } : { type: TYPES[kind] ?? "text" };
  const made = element(long ? "textarea" : "input", { ...shape, value: initial, dir: "auto" });
  // Not type=number, which drops "1,5" without a word in some locales.
  if (unsigned.includes(name)) made.inputMode = kind === "integer" ? "numeric" : "decimal";
  if (max_length) made.maxLength = max_length;
  return made;
}

function list({ options, selected }) {
  const entries = options.map(({ value, label }) =>
    element("option", { value, selected: value === selected[0]?.value }, label),
  );
  return element("select", {}, element("option", { value: "" }), ...entries);
}

function ticks({ kind, options, selected, required }, name) {
  const several = kind === "choices";
  return options.map(({ value }) =>
    element("input", {
      type: several ? "checkbox" : "radio",
      name,
      value,
      required: required && !several,
      checked: selected.some((each) => each.value === value),
    }),
  );
}

/** Gives its element, and functions that read and write its value. */
function field(input, id, unsigned) {
  const { kind, title, description, error, options, required } = input;
  const caption = [title, required && element("span", { ariaHidden: "true" }, " *")];
  const hint = description && element("p", { id: `${id}-hint`, className: "hint" }, description);
  const fault = error && element("p", { id: `${id}-fault`, className: "fault" }, error);
  const describe = (node) => {
    const ids = [hint, fault].filter(Boolean).map((each) => each.id);
    if (ids.length) node.setAttribute("aria-describedby", ids.join(" "));
    return node;
  };
  // A radio button cannot be unticked, so an optional choice is a list.
  if (kind === "choices" || (required && options.length && options.length <= MOST_RADIOS)) {
    const boxes = ticks(input, id);
    const rows = boxes.map((each, n) => element("label", {}, each, options[n].label));
    const legend = element("legend", {}, ...caption);
    const node = describe(element("fieldset", {}, legend, hint, ...rows, fault));
    const read = () => boxes.filter((each) => each.checked).map((each) => each.value);
    const write = (values) => {
      for (const each of boxes) each.checked = values.includes(each.value);
    };
    return { node, read, write };
  }
  const control = describe(options.length ? list(input) : box(input, unsigned));
  Object.assign(control, { id, required, ariaInvalid: error ? "true" : null });
  const label = element("label", { htmlFor: id }, ...caption);
  const node = element("div", {}, label, hint, control, fault);
  return { node, read: () => control.value, write: (value) => (control.value = value) };
}

function goTo(node) {
  node.querySelector("input, select, textarea").focus({ preventScroll: true });
  // Not scrollIntoView, which would move the site around a frame too.
  const { top, height } = node.getBoundingClientRect();
  ui.scroller.scrollTop += top + height / 2 - innerHeight / 2;
}

export function dropFormDraft() {
  if (belongings().get(DRAFT)) belongings().set(DRAFT, null);
}

export function drawForm({ form }) {
  if (!form) return null;
  const { token, title, inputs, submit_label, unsigned } = form;
  const fields = inputs.map((each, n) => field(each, `form-${token}-${n}`, unsigned));
  // Like the box's text, what is entered outlives a reload.
  const draft = JSON.parse(belongings().get(DRAFT) ?? "{}");
  if (draft.token === token) for (const [n, each] of fields.entries()) each.write(draft.values[n]);
  const oninput = () =>
    belongings().set(DRAFT, JSON.stringify({ token, values: fields.map(({ read }) => read()) }));
  const onsubmit = (event) => {
    event.preventDefault();
    if (unsent().some(({ body }) => body.token === token)) return;
    const values = Object.fromEntries(inputs.map(({ name }, n) => [name, fields[n].read()]));
    enqueue("forms", { token, values }, { shown: submit_label });
    submitted = true;
    // The form is about to go.
    ui.scroller.focus();
  };
  const wrong = fields[inputs.findIndex(({ error }) => error)];
  if (wrong && submitted && document.activeElement === ui.scroller) {
    // After the next frame, in which the page scrolls to its new end.
    requestAnimationFrame(() => setTimeout(() => goTo(wrong.node)));
  }
  submitted = false;
  return element(
    "form",
    { className: "fields", ariaLabel: title, onsubmit, oninput },
    ...fields.map(({ node }) => node),
    element("button", { className: "chip primary" }, submit_label),
  );
}
