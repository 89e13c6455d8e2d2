// What only the team sees of a thread: who has it, and their notes. It is well apart from the reply
// box, so that a note cannot go to the participant by mistake.

import { notYet } from "./actions.js";
import { call, can, routePath, session } from "./api.js";
import { ask } from "./dialogs.js";
import { h, put, sync } from "./dom.js";
import { drawFailed } from "./failures.js";
import { number } from "./format.js";
import { firstItems } from "./live.js";
import { newSendId } from "./outgoing.js";
import { recall, remember } from "./tab.js";
import { button, moreButton, theirs, time, toast } from "./widgets.js";

const PAGE = 20;
const BESIDE = matchMedia("(width >= 78rem)");

function assignment(thread) {
  const path = `${routePath(thread.route)}/thread/assignment`;
  // `aimedAt` is who had the thread when the operator reached for the list of names.
  let current, aimedAt, operators;
  async function assign(assignee, expected) {
    const body = { thread_id: thread.id, assignee, expected };
    await call("PUT", path, { body }).finally(thread.refresh);
  }
  const aim = () => (aimedAt = current);
  function onchange() {
    const expected = aimedAt === undefined ? current : aimedAt;
    [aimedAt, current] = [undefined, names.value || null];
    assign(current, expected).catch((error) => toast(error.message, "bad"));
  }
  const names = h("select", {
    "aria-label": "Assignee",
    disabled: !can("operate"),
    onpointerdown: aim,
    onkeydown: aim,
    onblur: () => (aimedAt = undefined),
    onchange,
  });
  const shortcut = h("span");
  function drawShortcut(has) {
    const mine = has === session.name;
    const label = mine ? "Unassign" : has ? "Take it" : "Assign to me";
    const made = button(label, () => assign(mine ? null : session.name, has), {
      "data-id": "assign",
      "data-key": !has && "a",
    });
    return shortcut.firstChild ? notYet(made) : made;
  }
  async function load() {
    operators ??= (await thread.get("thread/assignment")).operators;
  }
  function show(assignee) {
    current = assignee;
    const all = [...new Set(["", ...operators, assignee ?? ""])];
    sync(names, all, (name) => h("option", { value: name }, name || "Unassigned"));
    if (names.value !== (assignee ?? "")) names.value = assignee ?? "";
    if (can("operate")) sync(shortcut, [assignee], drawShortcut);
  }
  return { controls: [names, shortcut], load, show };
}

function drawNote(thread, { id, text, author, written_at }) {
  const path = `${routePath(thread.route)}/thread/notes/${id}`;
  const erase = () =>
    ask({
      title: "Delete this note?",
      content: h("blockquote.clamp", null, theirs(text)),
      verb: "Delete",
      danger: true,
      action: () => call("DELETE", path, { query: { thread_id: thread.id } }),
    }).then(thread.refresh);
  const may = can("write") || (can("operate") && author === session.name);
  return h(
    "li.note",
    null,
    h(
      "div",
      null,
      h("bdi.who", null, author),
      time(written_at),
      may && button("×", erase, { class: "small quiet", "aria-label": "Delete note" }),
    ),
    h("p", { dir: "auto" }, text),
  );
}

/** A draft keeps its id until its text changes, so a second try after a lost answer adds it once. */
function noteBox(thread, draftName) {
  const box = h("textarea", {
    rows: 2,
    dir: "auto",
    "aria-label": "Private note",
    placeholder: "Only your team sees notes",
    oninput: keep,
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && add.click(),
  });
  box.value = recall(draftName)?.text ?? "";
  function keep() {
    remember(draftName, box.value ? { text: box.value, id: newSendId() } : null);
  }
  async function write() {
    const draft = recall(draftName);
    if (!draft?.text.trim()) return box.focus();
    await thread.post("thread/notes", draft);
    // The operator may have typed on, or left the thread and come back to another box.
    const text = recall(draftName)?.text ?? "";
    if (text.startsWith(draft.text)) {
      box.value = text.slice(draft.text.length).trimStart();
      keep();
      dispatchEvent(new Event(draftName));
    }
    await thread.refresh();
  }
  const follow = () => (box.value = recall(draftName)?.text ?? "");
  addEventListener(draftName, follow, { signal: thread.signal });
  const add = button("Add note", write, { class: "small" });
  return { box, element: h("div.note-box", null, box, add) };
}

/** `load` reads what it needs beyond the thread's status, which goes to `show`. */
export function teamPanel(thread) {
  const draftName = `note ${thread.handle}`;
  const assigned = assignment(thread);
  const writing = can("operate") ? noteBox(thread, draftName) : null;
  const [list, total, failed] = [h("ol"), h("b"), h("div.waiting")];
  let wanted = PAGE;
  const earlier = moreButton("Earlier notes", () => {
    wanted += PAGE;
    return thread.refresh();
  });
  const notes = h(
    "div.notes",
    { tabindex: 0, role: "group", "aria-label": "Notes" },
    writing?.element,
    list,
    earlier,
  );
  function unfold(open) {
    notes.hidden = !open;
    toggle.ariaExpanded = String(open);
  }
  function turn() {
    unfold(BESIDE.matches || notes.hidden);
    if (!notes.hidden) (writing?.box ?? notes).focus();
  }
  const toggle = button(["Notes ", total], turn, { class: "notes-toggle", "data-key": "n" });
  unfold(BESIDE.matches || Boolean(recall(draftName)));
  BESIDE.addEventListener("change", () => unfold(BESIDE.matches), { signal: thread.signal });

  async function load() {
    const [{ items, more }] = await Promise.all([
      firstItems((page) => thread.get("thread/notes", page), wanted),
      assigned.load(),
    ]);
    sync(list, items, (note) => drawNote(thread, note));
    put(total, items.length > 0 && `${number(items.length)}${more ? "+" : ""}`);
    earlier.hidden = !more;
  }
  function show(status) {
    if (status.handle !== thread.handle) return remember(draftName, null);
    assigned.show(status.assignee);
    sync(failed, status.failed.length ? [status.failed] : [], (each) => drawFailed(thread, each));
  }
  const element = h(
    "section.team",
    { "aria-label": "Team" },
    h("div.assignment", null, assigned.controls, toggle),
    notes,
  );
  return { element, failed, load, show };
}
