// The reply box, and the replies that are on their way from it.

import { h, put, sync } from "./dom.js";
import { waitsFor } from "./erasing.js";
import { fullTime, size } from "./format.js";
import { attach, blankDraft, deskOf, filesOf, keep, outgoing, send, withdraw } from "./outgoing.js";
import { total, within } from "./scaling.js";
import { button, input, muted, row, theirs } from "./widgets.js";

const SLOW_MS = 1500;
const MOST_FILES = 20;
// What fits in a request, once it is in Base64.
const MOST_BYTES = 2.8 * 2 ** 20;

/** A time as a `datetime-local` input has it. */
const localTime = (at) =>
  new Date(at - new Date(at).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);

function onItsWay(thread, reply, isFirst, edit) {
  const { text, files, at, trouble } = reply;
  const state = muted(at ? `Scheduling for ${fullTime(at)}…` : "Sending…");
  const words = h("bdi.clamp", null, [text, ...files].filter(Boolean).join(" · "));
  if (!trouble) {
    async function explain() {
      const why = state.isConnected && (await waitsFor(thread));
      if (why) put(state, "It waits its turn. ", why);
    }
    if (isFirst) setTimeout(explain, SLOW_MS);
    return h("li.row", null, words, isFirst ? state : muted("After the one above"));
  }
  const whole = filesOf(reply).length === files.length;
  const small = { class: "small" };
  return h(
    "li.notice.bad",
    null,
    words,
    h("p", { role: "alert" }, h("strong", null, "Stopped. "), trouble),
    row(
      whole && button("Send again", () => send(thread.handle, reply, null), small),
      button("Edit", () => edit(reply), small),
      button("Drop", () => withdraw(thread.handle, reply), small),
    ),
  );
}

/** `sent` is called once the gateway has taken a reply to this thread. */
export function composer(thread, sent) {
  const [desk, { handle, signal }] = [deskOf(thread), thread];
  const [queue, chips] = [h("ul.outgoing"), h("ul.row.chips")];
  const trouble = h("p.error", { role: "alert" });
  let scaling;
  const box = h("textarea", {
    rows: 2,
    dir: "auto",
    "aria-label": "Reply",
    placeholder: "Write a reply",
    "data-key": "r",
    oninput: () => change({ text: box.value }),
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(),
    onpaste(event) {
      // Cells from a spreadsheet come with a picture of themselves.
      if (event.clipboardData.files.length && !event.clipboardData.getData("text/plain")) {
        event.preventDefault();
        addFiles(event.clipboardData.files);
      }
    },
  });
  const picker = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    onchange() {
      addFiles(picker.files);
      picker.value = "";
    },
  });
  const when = input({
    type: "datetime-local",
    "aria-label": "Send at, in your time zone",
    oninput: () => change({ at: when.value }),
  });
  const later = button("Later", () => {
    change({ at: desk.draft.at === null ? localTime(Date.now() + 3_600_000) : null });
    fill();
    (when.hidden ? box : when).focus();
  });
  const sendButton = button("Send", submit, { class: "primary" });

  function change(fields) {
    Object.assign(desk.draft, fields);
    put(trouble);
    keep();
  }
  function setFiles(files) {
    attach(desk.draft, files);
    change({});
    fill();
    box.focus();
  }
  async function addFiles([...added]) {
    while (scaling) await scaling;
    const files = [...filesOf(desk.draft), ...added];
    const empty = files.find((file) => !file.size);
    if (empty) put(trouble, theirs(empty.name), " is empty, or is a folder.");
    else if (files.length > MOST_FILES) put(trouble, `A reply takes up to ${MOST_FILES} files.`);
    else if (total(files) <= MOST_BYTES) setFiles(files);
    else scaling = scaleDown(files).finally(() => (scaling = null));
  }
  /** Says whether they now fit. */
  async function scaleDown(files) {
    put(chips, h("li.muted", null, "Scaling pictures down…"));
    const fit = await within(files, MOST_BYTES).catch(() => null);
    if (fit) setFiles(fit);
    else {
      fill();
      put(trouble, `A reply's files can come to ${size(MOST_BYTES)}, and these are larger.`);
    }
    return Boolean(fit);
  }
  function chip(file) {
    const remove = () => setFiles(filesOf(desk.draft).filter((each) => each !== file));
    const attributes = { class: "small quiet", "aria-label": `Remove ${file.name}` };
    const name = [theirs(file.name), muted(size(file.size))];
    return h("li.file.row", null, name, button("×", remove, attributes));
  }
  function fill() {
    const { text, at, files } = desk.draft;
    if (files.length > filesOf(desk.draft).length) {
      attach(desk.draft, []);
      keep();
      put(trouble, "A reload drops files. Attach again: ", theirs(files.join(", ")));
    }
    if (box.value !== text) box.value = text;
    [when.value, when.hidden, later.ariaPressed] = [at ?? "", at === null, String(at !== null)];
    put(sendButton, at === null ? "Send" : "Schedule");
    put(chips, filesOf(desk.draft).map(chip));
  }
  async function submit() {
    // A reply must not leave without the photo that it is about.
    while (scaling) if (!(await scaling)) return;
    const reply = desk.draft;
    box.focus();
    if (!reply.text.trim() && !reply.files.length) return;
    if (reply.at !== null && !(new Date(reply.at).getTime() > Date.now()))
      return void put(trouble, "Choose a time that is still to come.");
    // The box is free at once, so that nothing typed from now on is sent or cleared with this.
    desk.draft = blankDraft();
    put(trouble);
    fill();
    send(handle, reply, thread.seen);
  }
  function edit(reply) {
    const { draft } = desk;
    attach(draft, [...filesOf(reply), ...filesOf(draft)]);
    change({ text: [reply.text, draft.text].filter(Boolean).join("\n\n"), at: reply.at });
    withdraw(handle, reply);
    fill();
    box.focus();
  }
  function showQueue() {
    const shown = desk.queue.map(({ id, trouble }, n) => ({ id, trouble, isFirst: !n }));
    const replyOf = (id) => desk.queue.find((each) => each.id === id);
    sync(queue, shown, ({ id, isFirst }) => onItsWay(thread, replyOf(id), isFirst, edit));
  }

  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  const dropping = (event, over) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    element.classList.toggle("dropping", over);
  };
  // Anywhere in the window, or a miss would have the browser leave the console for the file.
  addEventListener("dragover", (event) => dropping(event, true), { signal });
  addEventListener("dragleave", (event) => dropping(event, false), { signal });
  function drop(event) {
    dropping(event, false);
    if (hasFiles(event)) addFiles(event.dataTransfer.files);
  }
  addEventListener("drop", drop, { signal });
  outgoing.addEventListener("change", showQueue, { signal });
  function onSent(event) {
    if (event.detail.handle === handle) sent(event.detail.record);
  }
  outgoing.addEventListener("sent", onSent, { signal });

  const element = h(
    "div.composer",
    null,
    queue,
    box,
    chips,
    trouble,
    row(
      button("Attach", () => picker.click()),
      picker,
      later,
      when,
      h("span.muted.hint", null, "Ctrl+Enter sends"),
      sendButton,
    ),
  );
  fill();
  showQueue();
  return element;
}
