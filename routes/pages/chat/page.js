// What every module draws with. Text is only ever set as text.

export const settings = JSON.parse(document.body.dataset.settings ?? "");
export const base = new URL(`${settings.route}/`, location.href);

/** @type {Record<string, any>} */
export const ui = Object.fromEntries(
  Array.from(document.querySelectorAll("[id]"), (each) => [each.id, each]),
);

const ICONS = {
  bin: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
  chat: "M7 4h10a4 4 0 0 1 4 4v5a4 4 0 0 1-4 4h-5l-5 4v-4a4 4 0 0 1-4-4V8a4 4 0 0 1 4-4z",
  clip: "M20 11l-8 8a5 5 0 0 1-7-7l8-8a3.4 3.4 0 0 1 5 5l-8 8a1.6 1.6 0 0 1-2.5-2.5L15 7",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  cross: "M6 6l12 12M18 6L6 18",
  down: "M12 5v14M6 13l6 6 6-6",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  link: "M8 16L17 7M9 7h8v8",
  more: "M4.5 12h1M11.5 12h1M18.5 12h1",
  next: "M9 6l6 6-6 6",
  picture: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.1",
  plus: "M12 5v14M5 12h14",
  stop: "M8 8h8v8H8z",
  thumb: "M7 11v9H3v-9zM7 11l4-8a3 3 0 0 1 3 3v3h5a2 2 0 0 1 2 2l-1.4 7a2.5 2.5 0 0 1-2.4 2H7",
  up: "M12 19V5M6 11l6-6 6 6",
};

export function label(key, values = {}) {
  return settings.labels[key].replace(/\{(\w+)\}/g, (whole, name) => values[name] ?? whole);
}

/** @returns {any} */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  path.setAttribute("d", ICONS[name]);
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add(`${name}-icon`);
  svg.append(path);
  return svg;
}

export function button(properties, ...children) {
  return element("button", { type: "button", ...properties }, ...children);
}

export function iconButton(name, ariaLabel, onclick) {
  return button({ className: "icon", ariaLabel, title: ariaLabel, onclick }, icon(name));
}

/** Attributes for a link, unless its scheme could run code. */
export function linkTo(href) {
  const safe = /^(https?:\/\/|mailto:|tel:)/i.test(href);
  return safe ? { href, target: "_blank", rel: "noopener noreferrer" } : {};
}

export function showDialog(properties, ...children) {
  const dialog = element("dialog", properties, ...children);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether the visitor agreed. The focus starts on Cancel. */
export function confirmed(title, warning, yes, className = "") {
  const answer = (value) => () => dialog.close(value);
  const dialog = showDialog(
    { className: "question", ariaLabel: title },
    element("h2", {}, title),
    element("p", {}, warning),
    button({ className: "chip", onclick: answer("") }, label("cancel")),
    button({ className: `chip primary ${className}`, onclick: answer("yes") }, yes),
  );
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}

/** An error's `told` is in the visitor's language. Its message is for developers. */
export function complain(error) {
  ui.problem.textContent = error ? (error.told ?? label("failed")) : "";
}

export function told(text) {
  return Object.assign(new Error(text), { told: text });
}

export function save(blob, download) {
  // Opened under its own type, a file could run as this origin.
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

for (const each of document.querySelectorAll("[data-icon]")) {
  each.prepend(icon(each.getAttribute("data-icon")));
}
