// The thread that the address names, for any screen to show beside a list of its own:
//
//   const pane = threadPane(signal, { changed: () => list.refresh() });
//   return [h("section.thread-list", …rows made by pane.row(thread, …content)), pane.element];

import { h, put } from "./dom.js";
import { succession } from "./live.js";
import { go, here, onMove, openThread, threadIdOf } from "./place.js";
import { drawThread } from "./thread.js";
import { button, empty } from "./widgets.js";

/** `changed` is called when the operator has changed or deleted the open thread. */
export function threadPane(signal, { changed }) {
  const element = h("div.pane", { tabindex: -1 });
  const nextSignal = succession(signal);
  let shown, openId, sought;

  function mark(threadId) {
    openId = threadId;
    for (const each of document.querySelectorAll(".thread-list li > *"))
      each.ariaCurrent = openId && each.getAttribute("data-id") === openId ? "true" : null;
  }

  function close() {
    const { screen, route } = here();
    go(screen, route);
  }

  async function follow() {
    const { route, handle } = here();
    if (shown === `${route}/${handle}` && !sought) return;
    const [own, soughtId] = [nextSignal(), sought];
    [shown, sought] = [`${route}/${handle}`, null];
    element.classList.toggle("open", Boolean(handle));
    mark(null);
    if (!handle) return put(element, empty("Choose a thread, or press j."));
    const instead = (...content) => {
      if (own.aborted) return;
      const hadFocus = element.contains(document.activeElement);
      nextSignal();
      put(element, h("div.instead", { role: "status" }, content, button("Close", close)));
      if (hadFocus) element.focus();
    };
    const gone = () => {
      instead(h("p", null, "This thread has been deleted."));
      changed();
    };
    const again = () => {
      shown = null;
      return follow();
    };
    put(element, empty("Opening…"));
    try {
      const id = await threadIdOf(route, handle, own);
      if (own.aborted) return;
      mark(id);
      put(element, drawThread(own, { route, id, handle, soughtId }, { changed, gone, close }));
    } catch (error) {
      const mayPass = ![403, 404].includes(error.status);
      instead(h("p", null, error.message), mayPass && button("Try again", again));
    }
  }

  /** `thread` has `route` and `thread_id`, and may have `handle`, and a `message_id` to show. */
  function open(thread) {
    sought = thread.message_id;
    return openThread(thread, here().screen);
  }

  /** An item of the list beside the pane. `j` and `k` step through these. */
  function row(thread, ...content) {
    const attributes = {
      "data-id": thread.thread_id,
      "aria-current": thread.thread_id === openId && "true",
    };
    return h(
      "li",
      null,
      button(content, () => open(thread), attributes),
    );
  }

  onMove(signal, follow);
  follow();
  return { element, open, row };
}
