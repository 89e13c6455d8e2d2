// Modal dialogs. The browser traps the focus in one, and gives it back afterwards.

import { h, put } from "./dom.js";
import { button, row, toast } from "./widgets.js";

const SLOW_MS = 700;

function open(title, content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", null, title), content);
  document.body.append(dialog);
  dialog.showModal();
  const closed = new Promise((resolve) => dialog.addEventListener("close", resolve));
  // After Back it would stand over a screen that it is not about.
  const leave = () => dialog.querySelector("[data-unsaved]") || dialog.close();
  addEventListener("hashchange", leave);
  return {
    element: dialog,
    close: () => dialog.close(),
    closed: closed.then(() => {
      removeEventListener("hashchange", leave);
      dialog.remove();
    }),
  };
}

export function show(title, ...content) {
  const close = button("Close", () => dialog.close());
  const dialog = open(title, [content, h("footer", null, close)]);
  return dialog.closed;
}

/**
 * Ask before running `action`, and resolve to its result, or to undefined if it never succeeded.
 * A refusal is shown in place, so nothing typed is lost. `recover(error)` may offer another way
 * on, as `{content, verb, action}`. If the action is slow, `waitsFor()` may say why.
 *
 * A call that has left cannot be taken back, so from then on Cancel and Esc are not offered.
 * @param {{title: string, content: unknown, verb: string, action: () => unknown, danger?: boolean,
 *   recover?: (error: any) => any, waitsFor?: () => Promise<unknown>}} question
 */
export async function ask({ title, content, verb, action, danger = false, recover, waitsFor }) {
  let result, running;
  const [trouble, wait] = [h("div", { role: "alert" }), h("div", { role: "status" })];

  async function explainWait() {
    const own = running;
    const say = (why) =>
      put(
        wait,
        h(
          "div.notice",
          null,
          h("p", null, why ?? "Waiting for the gateway.", " This can no longer be cancelled."),
          button("Let it finish by itself", () => dialog.close(), { class: "small" }),
        ),
      );
    say();
    const why = await waitsFor?.();
    if (why && running === own) say(["It waits its turn. ", why]);
  }
  async function attempt(step) {
    const slow = setTimeout(explainWait, SLOW_MS);
    put(trouble);
    cancel.style.visibility = "hidden";
    try {
      result = (await step()) ?? true;
      dialog.close();
    } catch (error) {
      const way = dialog.element.open && (await recover?.(error));
      const offer = way && button(way.verb, () => run(way.action), { class: "danger" });
      put(trouble, h("div.notice.bad", null, h("p", null, error.message), way?.content, offer));
      trouble.scrollIntoView({ block: "nearest" });
      if (!dialog.element.open) toast(`“${verb}” did not go through. ${error.message}`, "bad");
    } finally {
      clearTimeout(slow);
      put(wait);
      cancel.style.visibility = "";
    }
  }
  const run = (step) => (running ??= attempt(step).finally(() => (running = null)));

  const cancel = button("Cancel", () => dialog.close());
  const confirm = button(verb, () => form.reportValidity() && run(action), {
    type: "submit",
    class: danger ? "danger" : "primary",
  });
  const form = h(
    "form",
    {
      onsubmit: (event) => event.preventDefault(),
      oninput: () => form.toggleAttribute("data-unsaved", true),
    },
    content,
    trouble,
    wait,
    h("footer", null, row(cancel, confirm)),
  );
  // The browser obeys a second Esc whatever a listener for `cancel` says, but not one for the key.
  const holdEscape = (event) => running && event.key === "Escape" && event.preventDefault();
  addEventListener("keydown", holdEscape, { capture: true });
  const dialog = open(title, form);
  await dialog.closed;
  removeEventListener("keydown", holdEscape, { capture: true });
  await running;
  return result;
}
