// Making what a visitor attaches fit into one message.

import { label, told } from "./page.js";
import { within } from "./scaling.js";

// A request has at most 4 MB, and base64 adds a third.
const MAX_BYTES = 2.5 * 2 ** 20;
const MAX_FILES = 20;
const PHOTO_BYTES = 500_000;

export async function fitted(files) {
  const fit = files.length <= MAX_FILES && (await within(files, MAX_BYTES, PHOTO_BYTES));
  if (fit) return fit;
  const size = (MAX_BYTES / 2 ** 20).toLocaleString(document.documentElement.lang);
  throw told(label("too_many_files", { count: MAX_FILES, size }));
}

/** A file as a message carries it, and as storage keeps it. */
export function toUpload(file) {
  const name = (file.name || "file").slice(-200).toWellFormed();
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onerror = () => reject(told(label("unreadable", { name })));
    reader.onload = () =>
      resolve({
        name,
        media_type: file.type || "application/octet-stream",
        base64: String(reader.result).split(",")[1] ?? "",
      });
    reader.readAsDataURL(file.slice());
  });
}

export function fromUpload({ name, media_type, base64 }) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new File([bytes], name, { type: media_type });
}
