// Numbers, times and names, as people read them.

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const DAY = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short" });
const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const PERSON = "bridge:@person:";

export const number = (value) => value.toLocaleString(undefined, { maximumFractionDigits: 1 });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clock = (at) => CLOCK.format(new Date(at));
export const fullTime = (at) => FULL.format(new Date(at));
export const words = (name) => name.replaceAll("_", " ");

export function shortTime(at) {
  const today = new Date(at).toDateString() === new Date().toDateString();
  return today ? clock(at) : `${DAY.format(new Date(at))}, ${clock(at)}`;
}

export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${Math.round(bytes / 1024)} KB` : `${number(bytes / 2 ** 20)} MB`;
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${number(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return `${number(seconds / 3600)} h`;
}

export const personOf = (threadId) =>
  threadId.startsWith(PERSON) ? threadId.slice(PERSON.length) : null;
export const addressOf = (threadId) => threadId.split(":").slice(2).join(":");

export function threadName(threadId) {
  const person = personOf(threadId);
  return person ? `Person ${person.slice(0, 8)}` : addressOf(threadId);
}
