// A message's file. Nothing is fetched until the operator asks, and never from another origin.

import { h, put } from "./dom.js";
import { button, muted, row, save, theirs } from "./widgets.js";

// Types that cannot hold a script. SVG can, so it is only ever saved.
/** @type {[RegExp, string][]} */
const PLAYERS = [
  [/^image\/(png|jpeg|gif|webp|avif)$/, "img"],
  [/^audio\/(ogg|mpeg|mp4|aac|wav|webm)$/, "audio"],
  [/^video\/(mp4|webm)$/, "video"],
];

export function drawFile(thread, messageId, file) {
  const name = file.name ?? "file";
  const type = file.media_type.split(";")[0].trim().toLowerCase();
  const tag = PLAYERS.find(([pattern]) => pattern.test(type))?.[1];
  const stage = h("div");
  const place = ["part", "attachment"].find((each) => file[each] != null);
  const query = place && { message_id: messageId, [place]: String(file[place]) };
  const bytes = async () => (await thread.fetch("thread/file", query)).blob();
  async function preview() {
    const src = URL.createObjectURL(new Blob([await bytes()], { type }));
    thread.signal.addEventListener("abort", () => URL.revokeObjectURL(src));
    put(stage, h(tag, tag === "img" ? { src, alt: name } : { src, controls: true }));
  }
  const actions = query && [
    tag && button("Preview", preview, { class: "small" }),
    button("Save", async () => save(name, await bytes()), { class: "small" }),
  ];
  return h("div.file", null, row(theirs(name), muted(theirs(file.url ?? type)), actions), stage);
}
