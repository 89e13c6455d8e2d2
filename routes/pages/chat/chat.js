// The page shows what the server last said. Every bubble has a key, so none can appear twice.

import { bubble, chip, formatted } from "./bubbles.js";
import { ensureToken, follow, forgetToken, hasToken, post } from "./connection.js";

// A request has at most 4 MB, and base64 adds a third.
const MAX_FILE_BYTES = 2.5 * 2 ** 20;
const MAX_FILES = 20;
const RECONNECTING = "Reconnecting…";

const named = Array.from(document.querySelectorAll("[id]"), (each) => [each.id, each]);
/**
 * @type {Record<string, HTMLElement> &
 *   {composer: HTMLFormElement, picker: HTMLInputElement, text: HTMLTextAreaElement}}
 */
const ui = Object.fromEntries(named);
const shown = new Map();
// Messages that the server has taken but not yet shown, by their key.
const taken = new Map();
let chosen = [];
let state = "idle";
let following = false;
let atEnd = true;
let sending = Promise.resolve();

const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const complain = (error) => (ui.problem.textContent = `Sorry, ${error.message}.`);
const showTrouble = () => (ui.status.textContent = RECONNECTING);

function update({ order, bubbles, state: now }) {
  for (const each of bubbles) {
    const [before, json] = [shown.get(each.key), JSON.stringify(each)];
    if (before?.json === json) continue;
    const node = bubble(each, { onPress: press, onError: complain });
    // A screen reader has read these words already.
    if (before) node.ariaLive = "off";
    before?.node.replaceWith(node);
    shown.set(each.key, { json, node, aside: before?.aside });
    if (each.by !== "visitor" && !before) ui.draft.replaceChildren();
  }
  arrange(order);
  state = now;
  if (state !== "working") ui.draft.replaceChildren();
  ui.status.textContent = state === "waiting" ? "Waiting for a team member…" : "";
  settle();
  // Not before, or the whole of an earlier conversation would be read out.
  setTimeout(() => (ui.log.ariaLive = "polite"), 100);
}

// Moves only what is out of place, so that focus and selection stay.
function arrange(order) {
  const kept = new Set(order);
  for (const [key, { node, aside }] of shown) {
    if (kept.has(key)) continue;
    node.remove();
    aside?.remove();
    shown.delete(key);
  }
  let next = ui.log.firstChild;
  for (const key of order) {
    const { node } = shown.get(key);
    if (next !== node) ui.log.insertBefore(node, next);
    next = (shown.get(key).aside ?? node).nextSibling;
  }
}

function settle() {
  for (const [key, { node, aside }] of taken) {
    const own = shown.get(key);
    if (!own) continue;
    if (aside) {
      own.aside = bubble({ by: "agent", body: aside });
      own.node.after(own.aside);
    }
    node.remove();
    taken.delete(key);
  }
  ui.draft.hidden = !ui.draft.hasChildNodes();
  ui.typing.hidden = state !== "working" || !ui.draft.hidden;
  if (state === "idle" && document.activeElement === ui.stop) ui.text.focus();
  ui.stop.hidden = state === "idle";
  ui.restart.hidden = !shown.size;
  keepAtEnd();
}

function keepAtEnd() {
  if (atEnd) ui.scroller.scrollTop = ui.scroller.scrollHeight;
}

function onEvent(name, data) {
  if (name === "update") return update(data);
  ui.draft.replaceChildren(formatted(data.html));
  settle();
}

async function connect() {
  if (following) return;
  following = true;
  await follow(onEvent, () => {
    // The next connection sends the draft again, if it still stands.
    ui.draft.replaceChildren();
    settle();
    showTrouble();
  });
  following = false;
  update({ order: [], bubbles: [], state: "idle" });
}

// One at a time, so that messages arrive in the order in which they were written.
function inTurn(path, makeBody) {
  ui.problem.textContent = "";
  const sent = sending.then(async () => {
    const body = { id: newId(), ...(await makeBody()) };
    const attempt = async () => {
      await ensureToken(showTrouble);
      connect();
      return post(path, body, showTrouble);
    };
    // A token ends with the gateway's secret key. The message then opens a new chat.
    const answer = await attempt().catch((error) => {
      if (error.status !== 401) throw error;
      return attempt();
    });
    if (ui.status.textContent === RECONNECTING) ui.status.textContent = "";
    return answer;
  });
  sending = sent.catch(complain);
  return sent;
}

function upload(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onerror = () => reject(new Error(`${file.name} could not be read`));
    reader.onload = () =>
      resolve({
        name: file.name || "file",
        media_type: file.type || "application/octet-stream",
        base64: String(reader.result).split(",")[1] ?? "",
      });
    reader.readAsDataURL(file.slice());
  });
}

async function send(text, files) {
  const node = bubble({ by: "visitor", body: text, files });
  ui.outbox.append(node);
  atEnd = true;
  keepAtEnd();
  try {
    const answer = await inTurn("messages", async () => ({
      text,
      files: await Promise.all(files.map(upload)),
    }));
    taken.set(answer.message_id, { node, aside: answer.aside });
    settle();
  } catch {
    // What was written goes back into the box.
    node.remove();
    write([text, ui.text.value].filter(Boolean).join("\n"));
    choose([...files, ...chosen]);
  }
}

function press(choice) {
  atEnd = true;
  ui.text.focus();
  inTurn("presses", () => ({ value: choice.value }));
}

function write(text) {
  if (ui.text.value !== text) ui.text.value = text;
  ui.text.style.height = "auto";
  ui.text.style.height = `${ui.text.scrollHeight}px`;
}

function choose(files) {
  chosen = files;
  const chips = files.map((file) => {
    const remove = chip(`${file.name} ×`, () => {
      choose(chosen.filter((each) => each !== file));
      ui.text.focus();
    });
    remove.ariaLabel = `Remove ${file.name}`;
    return remove;
  });
  ui.chosen.replaceChildren(...chips);
}

function attach(files) {
  const all = [...chosen, ...files];
  if (all.length > MAX_FILES || all.reduce((sum, file) => sum + file.size, 0) > MAX_FILE_BYTES) {
    return complain(new Error(`a message takes at most ${MAX_FILES} files and 2.5 MB`));
  }
  ui.problem.textContent = "";
  choose(all);
}

ui.composer.onsubmit = (event) => {
  event.preventDefault();
  const [text, files] = [ui.text.value.trim().toWellFormed(), chosen];
  if (!text && !files.length) return;
  write("");
  choose([]);
  send(text, files);
  ui.text.focus();
};
ui.text.onkeydown = (event) => {
  // Enter also confirms a word in an input method. Safari reports that only by this key code.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  ui.composer.requestSubmit();
};
ui.text.oninput = () => write(ui.text.value);
ui.text.onpaste = ({ clipboardData }) => {
  if (ui.attach.hidden || !clipboardData) return;
  if (!clipboardData.types.includes("text/plain")) attach(clipboardData.files);
};
ui.attach.onclick = () => ui.picker.click();
ui.picker.onchange = () => {
  attach(ui.picker.files);
  ui.picker.value = "";
};
ui.stop.onclick = () => send("/stop", []);
ui.restart.onclick = () => {
  if (!confirm("Start a new chat? This browser will no longer show this one.")) return;
  forgetToken();
  location.reload();
};
ui.scroller.onscroll = () => {
  atEnd = ui.scroller.scrollHeight - ui.scroller.scrollTop - ui.scroller.clientHeight < 40;
};
const resized = new ResizeObserver(keepAtEnd);
for (const each of [ui.scroller, ui.log]) resized.observe(each);

if (parent !== window && location.hash === "#embedded") {
  const close = () => parent.postMessage("threadbridge:close", "*");
  ui.close.hidden = false;
  ui.close.onclick = close;
  addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && close());
  addEventListener("focus", () => document.activeElement === document.body && ui.text.focus());
}
ui.greeting.append(formatted(document.body.dataset.greeting));
ui.greeting.hidden = !ui.greeting.hasChildNodes();
if (hasToken()) connect();
if (matchMedia("(pointer: fine)").matches && (parent === window || document.hasFocus()))
  ui.text.focus();
