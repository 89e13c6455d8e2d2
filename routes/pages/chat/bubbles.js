// Building bubbles. Text is only ever set as text.

import { call } from "./connection.js";

const TAGS = new Set(["a", "blockquote", "br", "code", "del", "em", "pre", "strong"]);
const LINK = /^(https?:\/\/|mailto:|tel:)/i;
// An SVG is left out: opened from a blob, it would run as this origin.
const PICTURE = /^image\/(png|jpeg|gif|webp|avif)$/i;
const AUTHORS = { visitor: "You", agent: "Assistant", operator: "Team member", gateway: "Notice" };

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The server has escaped the agent's text. Copying known tags alone is a second guard.
export function formatted(html) {
  const copy = (node) => {
    if (!TAGS.has(node.localName)) return node.textContent;
    const href = node.getAttribute("href") ?? "";
    const link = LINK.test(href) ? { href, target: "_blank", rel: "noopener noreferrer" } : {};
    return element(node.localName, link, ...Array.from(node.childNodes, copy));
  };
  const { content } = element("template", { innerHTML: html });
  const fragment = new DocumentFragment();
  for (const node of content.childNodes) fragment.append(copy(node));
  return fragment;
}

async function blobUrl(file, type) {
  const bytes = await (await call(file.path)).blob();
  return URL.createObjectURL(new Blob([bytes], { type }));
}

async function download(file) {
  const href = await blobUrl(file, "application/octet-stream");
  element("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function picture(file) {
  const image = element("img", { alt: file.name });
  blobUrl(file, file.media_type).then(
    (url) => (image.src = url),
    () => image.remove(),
  );
  return image;
}

export function chip(label, onclick) {
  return element("button", { type: "button", className: "chip", onclick }, label);
}

/**
 * @param {{by: string, body: string, files?: any[], choices?: any[]}} message
 * @param {{onPress?: (choice: any) => void, onError?: (error: Error) => void}} handlers
 */
export function bubble({ by, body, files = [], choices = [] }, { onPress, onError } = {}) {
  const made = element(
    "div",
    { className: `bubble ${by}` },
    element("div", { className: "author" }, AUTHORS[by]),
    element("div", { className: "body", dir: "auto" }, by === "visitor" ? body : formatted(body)),
    ...files.filter((file) => file.path && PICTURE.test(file.media_type)).map(picture),
  );
  const chips = [
    ...files.map((file) =>
      file.path
        ? chip(`Download ${file.name}`, () => download(file).catch(onError))
        : element("span", { className: "chip" }, file.name),
    ),
    ...choices.map((choice) => chip(choice.label, () => onPress?.(choice))),
  ];
  if (chips.length) made.append(element("div", { className: "row" }, ...chips));
  return made;
}
