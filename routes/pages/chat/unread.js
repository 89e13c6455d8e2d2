// Replies that came while the chat was closed or its tab out of sight.

import { latestBubbles } from "./log.js";
import { tellSite } from "./site.js";
import { shared } from "./storage.js";

export const READ = "read";
const { title } = document;
let open = false;

export function setOpen(now) {
  open = now;
  countUnread();
}

export const isOpen = () => open;

export function countUnread() {
  const bubbles = latestBubbles();
  const newest = Math.max(0, ...bubbles.map(({ rank }) => rank[0]));
  const before = Number(shared.get(READ));
  // On a new device, nothing counts as news.
  if (newest > before && ((open && !document.hidden) || !before)) shared.set(READ, String(newest));
  const read = Number(shared.get(READ));
  const count = bubbles.filter(({ by, rank }) => by !== "visitor" && rank[0] > read).length;
  document.title = count ? `(${count}) ${title}` : title;
  tellSite("unread", { count, newest });
}

document.addEventListener("visibilitychange", countUnread);
