// The site around the chat, when embed.js has framed it.

export const embedded = parent !== window && location.hash === "#embedded";

const listeners = new Map();
let origin = "*";

export function tellSite(type, detail = {}) {
  if (embedded) parent.postMessage({ threadbridge: type, ...detail }, origin);
}

export function onSite(type, listener) {
  listeners.set(type, listener);
}

addEventListener("message", (event) => {
  if (!embedded || event.source !== parent) return;
  if (event.origin !== "null") origin = event.origin;
  listeners.get(event.data?.threadbridge)?.(event.data);
});

/** What the site says at the start: its token, whether the chat is open, and what it has kept. */
export const opening = await new Promise((resolve) => {
  if (!embedded) resolve({ open: true });
  onSite("start", resolve);
  tellSite("loaded");
});
