// Modal dialogs. The browser traps the focus in one, and gives it back afterwards.

import { h, put } from "./dom.js";
import { button, row } from "./widgets.js";

function open(title, content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", null, title), content);
  document.body.append(dialog);
  dialog.showModal();
  const closed = new Promise((resolve) => dialog.addEventListener("close", resolve));
  return { close: () => dialog.close(), closed: closed.then(() => dialog.remove()) };
}

export function show(title, ...content) {
  const dialog = open(title, [
    content,
    h(
      "footer",
      null,
      button("Close", () => dialog.close()),
    ),
  ]);
  return dialog.closed;
}

/**
 * Ask before running `action`, and resolve to its result, or to undefined if it never succeeded.
 * A refusal is shown in place, so nothing typed is lost. `recover(error)` may offer another way
 * on, as `{content, verb, action}`.
 * @param {{title: string, content: unknown, verb: string, action: () => unknown, danger?: boolean,
 *   recover?: (error: any) => any}} question
 */
export async function ask({ title, content, verb, action, danger = false, recover }) {
  let result;
  const trouble = h("div", { role: "alert" });
  async function run(step) {
    put(trouble);
    try {
      result = (await step()) ?? true;
      dialog.close();
    } catch (error) {
      const way = await recover?.(error);
      const offer = way && button(way.verb, () => run(way.action), { class: "danger" });
      put(trouble, h("div.notice.bad", null, h("p", null, error.message), way?.content, offer));
    }
  }
  const confirm = button(verb, () => form.reportValidity() && run(action), {
    type: "submit",
    class: danger ? "danger" : "primary",
  });
  const footer = h(
    "footer",
    null,
    row(
      button("Cancel", () => dialog.close()),
      confirm,
    ),
  );
  const form = h("form", { onsubmit: (event) => event.preventDefault() }, content, trouble, footer);
  const dialog = open(title, form);
  await dialog.closed;
  return result;
}
