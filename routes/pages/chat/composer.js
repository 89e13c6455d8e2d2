// The box, and the files chosen for it. Both outlive a reload.

import { dataUrl, isPicture } from "./files.js";
import { enqueue } from "./outbox.js";
import { complain, element, icon, iconButton, label, settings, ui } from "./page.js";
import { fitted, fromUpload, toUpload } from "./photos.js";
import { goToEnd } from "./scrolling.js";
import { belongings } from "./visitor.js";

let chosen = [];
// Scaling takes a moment. Whatever the visitor does next waits for it.
let work = Promise.resolve();
let jobs = 0;

function inTurn(job) {
  jobs++;
  ui.composer.ariaBusy = "true";
  work = work
    .then(job)
    .catch(complain)
    .finally(() => (ui.composer.ariaBusy = String(--jobs > 0)));
}

/** Show the draft of whoever is now chatting. */
export function restore() {
  const own = belongings();
  show(own.get("draft") ?? "");
  showChosen(JSON.parse(own.get("chosen") ?? "[]"));
}

/** Put back what could not be sent, ahead of what has been typed since. */
export function giveBack(text, files = []) {
  write([text, ui.text.value].filter(Boolean).join("\n"));
  choose([...files, ...chosen]);
}

export function send(text, files = []) {
  complain(null);
  enqueue("messages", { text, files });
  goToEnd();
}

export function focusBox() {
  // On a phone the keyboard would cover the greeting.
  (matchMedia("(pointer: coarse)").matches ? ui.scroller : ui.text).focus();
}

function show(text) {
  if (ui.text.value !== text) ui.text.value = text;
  // An empty box would otherwise put its placeholder on the left, whatever the language.
  ui.text.dir = text ? "auto" : "";
  fitBox();
}

function fitBox() {
  ui.text.style.height = "auto";
  if (ui.text.value && ui.text.scrollHeight) ui.text.style.height = `${ui.text.scrollHeight}px`;
  ui.send.classList.toggle("primary", Boolean(ui.text.value.trim() || chosen.length));
}

function write(text) {
  show(text);
  belongings().set("draft", text);
}

function choose(files) {
  showChosen(files);
  belongings().set("chosen", files.length ? JSON.stringify(files) : null);
}

function showChosen(files) {
  chosen = files;
  ui.chosen.replaceChildren(...files.map(thumbnail));
  fitBox();
}

function thumbnail(file) {
  const remove = iconButton("cross", label("remove", file), () => {
    choose(chosen.filter((each) => each !== file));
    focusBox();
  });
  const face = isPicture(file)
    ? element("img", { src: dataUrl(file), alt: file.name })
    : element("span", { className: "file" }, icon("file"), element("bdi", {}, file.name));
  return element("div", {}, face, remove);
}

function attach(list) {
  const [files, { start }] = [Array.from(list), belongings()];
  if (!files.length) return;
  complain(null);
  inTurn(async () => {
    const before = chosen;
    const all = await fitted([...before.map(fromUpload), ...files]);
    const uploads = await Promise.all(all.map(toUpload));
    // Meanwhile some may have been removed, or the visitor may have signed out.
    const kept = uploads.filter((_, at) => at >= before.length || chosen.includes(before[at]));
    if (belongings().start === start) choose(kept);
  });
}

function submit() {
  const [text, files] = [ui.text.value.trim().toWellFormed(), chosen];
  if (!text && !files.length) return;
  write("");
  choose([]);
  send(text, files);
}

ui.composer.onsubmit = (event) => {
  event.preventDefault();
  // If the files turn out not to fit, the text does not go without them.
  if (jobs) inTurn(() => ui.problem.textContent || submit());
  else submit();
  ui.text.focus();
};
ui.text.onkeydown = (event) => {
  // Enter also confirms a word in an input method. Safari reports that only by this key code.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  ui.composer.requestSubmit();
};
ui.text.oninput = () => write(ui.text.value);
addEventListener("resize", fitBox);

const takes = (transfer) =>
  settings.files && !ui.composer.inert && transfer?.types.includes("Files");
ui.attach.hidden = !settings.files;
ui.attach.onclick = () => ui.picker.click();
ui.picker.onchange = () => {
  attach(ui.picker.files);
  ui.picker.value = "";
};
addEventListener("paste", (event) => {
  const pasted = event.clipboardData;
  if (!pasted || !takes(pasted)) return;
  // Office programs put a picture of the copied text beside it. File managers put the file's name.
  const text = pasted.getData("text/plain").trim();
  if (text && !Array.from(pasted.files).some((file) => text.endsWith(file.name))) return;
  event.preventDefault();
  attach(pasted.files);
});
addEventListener("dragover", (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  // Or the browser would leave the chat to show the file.
  event.preventDefault();
  ui.dropping.hidden = !takes(event.dataTransfer);
});
addEventListener("dragleave", (event) => {
  if (!event.relatedTarget) ui.dropping.hidden = true;
});
addEventListener("drop", (event) => {
  ui.dropping.hidden = true;
  if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
  if (takes(event.dataTransfer)) attach(event.dataTransfer?.files);
});
