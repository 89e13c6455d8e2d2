// The visitor's token, and calls that outlast a dropped connection.

const base = new URL("..", import.meta.url);
const storageKey = `threadbridge:${base.pathname}`;
// The server writes at least every 15 seconds, so a longer silence is a dead connection.
const SILENCE_MS = 40_000;

class Refusal extends Error {
  constructor(status, problem) {
    super(problem.detail ?? `the server answered ${status}`);
    this.status = status;
  }
}

// A browser may deny storage to an embedded page. The chat then lasts as long as the page.
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

let token = stored((storage) => storage.getItem(storageKey));
let dropStream = () => {};

export const hasToken = () => Boolean(token);

export function forgetToken() {
  stored((storage) => storage.getItem(storageKey) === token && storage.removeItem(storageKey));
  token = null;
  dropStream();
}

export async function ensureToken(onTrouble) {
  token ??= stored((storage) => storage.getItem(storageKey));
  token ??= (await post("visitors", {}, onTrouble)).token;
  stored((storage) => storage.setItem(storageKey, token));
}

export async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  const used = token;
  if (used) headers.Authorization = `Bearer ${used}`;
  const response = await fetch(new URL(path, base), { ...options, headers });
  // Another call may have replaced it meanwhile.
  if (response.status === 401 && token === used) forgetToken();
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

/** @returns {Promise<void>} */
function rest(failures) {
  const ms = Math.min(250 * 2 ** failures, 8000) * (0.5 + Math.random() / 2);
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      removeEventListener("online", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    addEventListener("online", wake);
  });
}

// Tries until the server takes or refuses it. The id in the body makes a repeat harmless.
export async function post(path, body, onTrouble) {
  for (let failures = 0; ; failures++) {
    try {
      const signal = AbortSignal.timeout(120_000);
      const response = await call(path, { method: "POST", body: JSON.stringify(body), signal });
      return response.status === 204 ? null : await response.json();
    } catch (error) {
      if (error instanceof Refusal && error.status < 500) throw error;
      onTrouble();
      await rest(failures);
    }
  }
}

// EventSource cannot send a header, and a token in a URL would end up in proxies' logs.
async function readEvents(onEvent) {
  const abort = new AbortController();
  const drop = () => abort.abort();
  dropStream = drop;
  let watchdog = setTimeout(drop, SILENCE_MS);
  addEventListener("offline", drop);
  try {
    const response = await call("events", { signal: abort.signal });
    if (!response.body) return;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unread = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(drop, SILENCE_MS);
      const events = (unread + chunk.value).split("\n\n");
      unread = events.pop() ?? "";
      for (const [name, data] of events.map((each) => each.split("\n"))) {
        if (data) onEvent(name.slice("event: ".length), JSON.parse(data.slice("data: ".length)));
      }
    }
  } finally {
    clearTimeout(watchdog);
    removeEventListener("offline", drop);
    drop();
  }
}

// Resolves when the token is no longer good.
export async function follow(onEvent, onDrop) {
  for (let failures = 0; ; failures++) {
    try {
      await readEvents((name, data) => {
        failures = 0;
        onEvent(name, data);
      });
    } catch (error) {
      if (error.status === 401 && !token) return;
    }
    onDrop();
    await rest(failures);
  }
}
