// A bubble's files: pictures as previews that open large, and the rest as downloads.

import { fetchBlob } from "./connection.js";
import { button, complain, element, icon, iconButton, label, save, showDialog } from "./page.js";

// An SVG is left out: opened from a blob, it would run as this origin.
export const isPicture = (file) => /^image\/(png|jpeg|gif|webp|avif)$/i.test(file.media_type);

/** A file has a `path` at the gateway, or its `base64` while it is yet to be sent. */
export const dataUrl = (file) => `data:${file.media_type};base64,${file.base64}`;

const loaders = new WeakMap();
const inView = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    inView.unobserve(target);
    loaders.get(target)();
  }
});

export function drawFiles({ files = [] }) {
  const tiles = files.map((file) => (isPicture(file) ? preview(file) : tile(file)));
  const className = files.filter(isPicture).length > 1 ? "files several" : "files";
  return tiles.length ? element("div", { className }, ...tiles) : null;
}

/** Let go of the pictures of a bubble that has left the page. */
export function releaseFiles(node) {
  for (const image of node.querySelectorAll(".preview img")) {
    inView.unobserve(image);
    URL.revokeObjectURL(image.src);
  }
}

function download(file) {
  complain(null);
  return fetchBlob(file.path).then((blob) => save(blob, file.name), complain);
}

function tile(file) {
  const name = element("bdi", {}, file.name);
  if (!file.path) return element("span", { className: "file" }, icon("file"), name);
  const properties = { className: "file", ariaLabel: label("download", file) };
  return button({ ...properties, onclick: () => download(file) }, icon("download"), name);
}

// Its box has a fixed size, so that nothing moves when the picture arrives.
function preview(file) {
  const image = element("img", { alt: file.name, decoding: "async" });
  const made = button({ className: "preview", ariaLabel: label("view", file) }, image);
  const fail = () => made.replaceWith(tile(file));
  image.onerror = fail;
  made.onclick = () => enlarge(file, image.src);
  if (file.path) {
    const show = (blob) =>
      (image.src = URL.createObjectURL(blob.slice(0, blob.size, file.media_type)));
    loaders.set(image, () => fetchBlob(file.path).then(show, fail));
    inView.observe(image);
  } else image.src = dataUrl(file);
  return made;
}

function enlarge(file, src) {
  const close = () => dialog.close();
  const saving = () => download(file).then(close);
  const dialog = showDialog(
    { className: "viewer", ariaLabel: file.name },
    iconButton("cross", label("close"), close),
    file.path && iconButton("download", label("download", file), saving),
    element("img", { src, alt: file.name, onclick: close }),
  );
}
