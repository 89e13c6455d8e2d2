// One stream for all of a visitor's tabs, since HTTP/1.1 allows a browser six.
//
// The tab that connected last leads, and passes on what it hears. A connection opens with the whole
// state, so nothing else is handed over. Any tab that hears nothing connects, which also covers a
// leader that a phone has frozen. Web Locks would not, and plain HTTP has none.

import { readEvents, rest, SILENCE_MS } from "./connection.js";
import { hearers, tellTabs } from "./storage.js";

export function follow(who, { onEvent, onTrouble, onRefused }) {
  const ended = new AbortController();
  /** @type {AbortController | null} */
  let own = null;
  let [term, heardAt, timer] = [0, 0, 0];
  // A tab shows what others hear only for as long as the server has taken its own token.
  let admittedUntil = 0;
  let leading = false;

  async function connect() {
    stepDown();
    own = new AbortController();
    const { signal } = own;
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        await readEvents(signal, (name, data) => {
          const first = !leading;
          if (first && name !== "update") return;
          if (first) term = Math.max(Date.now(), term + 1) + Math.random();
          if (first) admittedUntil = Date.now() + ((data.lasts_s ?? Infinity) - 1) * 1000;
          [leading, failures] = [true, 0];
          tellTabs({ who, term, name, data, first });
          take(name, data, first);
        });
      } catch (error) {
        if (error.status === 401 && !signal.aborted && onRefused(error)) return;
      }
      if (signal.aborted) return;
      resign();
      if (failures) onTrouble();
      await rest(failures);
    }
  }

  function take(name, data, first) {
    heardAt = Date.now();
    if (name !== "beat") onEvent(name, data, first);
  }

  function resign() {
    if (leading) tellTabs({ who, term, name: "gone" });
    leading = false;
  }

  function stepDown() {
    clearTimeout(timer);
    own?.abort();
    [own, leading] = [null, false];
  }

  function pause() {
    resign();
    stepDown();
  }

  function connectAfter(ms) {
    clearTimeout(timer);
    // Tabs in view go first, and no two together.
    if (!own) timer = setTimeout(connect, ms + Math.random() * 400 + (document.hidden ? 400 : 0));
  }

  function hear(heard) {
    if (heard.who !== who || heard.term < term) return;
    if (Date.now() > admittedUntil) return own || connect();
    if (heard.name === "gone") return connectAfter(0);
    // What follows a missed opening would make no sense.
    if (heard.term > term && !heard.first) return connectAfter(0);
    term = heard.term;
    if (heard.first) stepDown();
    connectAfter(SILENCE_MS + 2000);
    take(heard.name, heard.data, heard.first);
  }

  function wake() {
    if (!document.hidden && Date.now() - heardAt > SILENCE_MS / 2) connect();
  }

  hearers.add(hear);
  const { signal } = ended;
  addEventListener("pagehide", pause, { signal });
  addEventListener("pageshow", (event) => event.persisted && connect(), { signal });
  document.addEventListener("visibilitychange", wake, { signal });
  connect();
  return {
    reconnect: connect,
    end() {
      pause();
      hearers.delete(hear);
      ended.abort();
    },
  };
}
