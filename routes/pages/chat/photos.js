// Making what a visitor attaches fit into one message.

import { label, told } from "./page.js";

// A request has at most 4 MB, and base64 adds a third.
const MAX_BYTES = 2.5 * 2 ** 20;
const MAX_FILES = 20;
// About as much as a model reads of a picture.
const LONG_SIDE = 1600;
const SHORTEST_SIDE = 320;
const PHOTO_BYTES = 500_000;

const isImage = (file) => /^image\/(?!svg)/i.test(file.type);
const total = (files) => files.reduce((sum, file) => sum + file.size, 0);

/** Pictures are scaled down until each has no more than its share of what the others leave. */
export async function fitted(files) {
  const size = (MAX_BYTES / 2 ** 20).toLocaleString(document.documentElement.lang);
  const tooMuch = told(label("too_many_files", { count: MAX_FILES, size }));
  const images = files.filter(isImage);
  const room = MAX_BYTES - total(files) + total(images);
  if (files.length > MAX_FILES || room < 0) throw tooMuch;
  const fit = [];
  for (const file of files) {
    const share = room / images.length;
    // A GIF would lose its motion, so it is left alone if it can be.
    const most = file.type === "image/gif" ? share : Math.min(share, PHOTO_BYTES);
    fit.push(isImage(file) && file.size > most ? await scaled(file, most) : file);
  }
  if (total(fit) > MAX_BYTES) throw tooMuch;
  return fit;
}

async function scaled(file, mostBytes) {
  // This also turns it upright. A format that the browser cannot read is sent as it is.
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) return file;
  const { width, height } = bitmap;
  let scale = Math.min(1, LONG_SIDE / Math.max(width, height));
  // A long screenshot must stay legible.
  if (height > 3 * width) scale = Math.min(1, LONG_SIDE / Math.sqrt(width * height));
  let blob = await encoded(bitmap, scale);
  while (blob.size > mostBytes && Math.max(width, height) * scale > SHORTEST_SIDE) {
    scale *= 0.95 * Math.sqrt(mostBytes / blob.size);
    blob = await encoded(bitmap, scale);
  }
  bitmap.close();
  const name = file.type === blob.type ? file.name : file.name.replace(/(\.\w+)?$/, ".jpg");
  return new File([blob], name, { type: blob.type });
}

function encoded(bitmap, scale) {
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = new OffscreenCanvas(width, height);
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
  // JPEG has no transparency, and would make it black.
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, width, height);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(bitmap, 0, 0, width, height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.82 });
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
