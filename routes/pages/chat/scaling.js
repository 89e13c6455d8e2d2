// Scaling pictures down to fit in one message. The console uses it too, so it imports nothing.

// About as much as a model reads of a picture.
const LONG_SIDE = 1600;
const SHORTEST_SIDE = 320;

const isImage = (file) => /^image\/(?!svg)/i.test(file.type);
export const total = (files) => files.reduce((sum, file) => sum + file.size, 0);

/**
 * Pictures are scaled down until each has no more than `photoBytes`, nor than its share of what the
 * other files leave. Gives null if they cannot fit.
 */
export async function within(files, mostBytes, photoBytes = mostBytes) {
  const images = files.filter(isImage);
  const room = mostBytes - total(files) + total(images);
  if (room < 0) return null;
  const fit = [];
  for (const file of files) {
    const share = room / images.length;
    // A GIF would lose its motion, so it is left alone if it can be.
    const most = file.type === "image/gif" ? share : Math.min(share, photoBytes);
    fit.push(isImage(file) && file.size > most ? await scaled(file, most) : file);
  }
  return total(fit) > mostBytes ? null : fit;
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
