// What outlives a reload, and goes with the tab or at signing out.

const PREFIX = "threadbridge.tab.";

export const recall = (name) => JSON.parse(sessionStorage.getItem(PREFIX + name) ?? "null");

/** Null forgets. */
export function remember(name, value) {
  if (value === null) sessionStorage.removeItem(PREFIX + name);
  else sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
}

/** An object that is stored whenever one of its fields is set, such as a screen's filters. */
export const remembered = (name, defaults) =>
  new Proxy(
    { ...defaults, ...recall(name) },
    {
      set(fields, field, value) {
        remember(name, Object.assign(fields, { [field]: value }));
        return true;
      },
    },
  );
