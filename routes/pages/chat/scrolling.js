// Keeping the reader's place: at the end while they are there, and otherwise where they are.

import { ui } from "./page.js";

const { scroller } = ui;
let atEnd = true;
let lastTop = 0;

export function goToEnd() {
  atEnd = true;
  keepAtEnd();
}

function keepAtEnd() {
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
  if (atEnd && document.activeElement === ui.latest) scroller.focus();
  ui.latest.hidden = atEnd;
}

/** Make a change that adds or removes entries above those in view. Not all browsers anchor. */
export function inPlace(change) {
  const entries = atEnd ? [] : Array.from(ui.log.querySelectorAll(".entry"));
  const anchor = entries.find((each) => each.getBoundingClientRect().bottom > 0);
  const before = anchor?.getBoundingClientRect().bottom;
  change();
  const moved = anchor?.isConnected ? anchor.getBoundingClientRect().bottom - before : 0;
  if (moved) scroller.scrollTop += moved;
  if (moved) lastTop = scroller.scrollTop;
}

scroller.onscroll = () => {
  const near = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  // The end may have moved on since we scrolled to it. Only going up leaves it.
  if (near || scroller.scrollTop < lastTop) atEnd = near;
  lastTop = scroller.scrollTop;
  if (!near) ui.latest.hidden = atEnd;
  else if (!ui.latest.hidden) keepAtEnd();
};
ui.latest.onclick = goToEnd;
const resized = new ResizeObserver(keepAtEnd);
for (const each of [scroller, ui.content]) resized.observe(each);
