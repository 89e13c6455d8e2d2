// Saving what is held about a thread.

import { get, post } from "./api.js";
import { addressOf, personOf } from "./format.js";
import { firstItems } from "./live.js";
import { saveJson } from "./widgets.js";

/** Of those whom its address can mean, the one whose thread it is. */
function exportAddress(thread) {
  const named = { address: addressOf(thread.id), route: thread.route };
  return post("api/export", named).catch((error) => {
    const owner = error.candidates?.find(({ threads }) =>
      threads.some(({ thread_id }) => thread_id === thread.id),
    );
    if (!owner) throw error;
    return post("api/export", { ...named, candidate: owner.id });
  });
}

export async function exportThread(thread) {
  const person = personOf(thread.id);
  const held = await (person ? get(`api/people/${person}/export`) : exportAddress(thread));
  // The export doors are for people, so they can miss a thread that is no one's, such as a group's.
  if (!held.threads.some(({ thread_id }) => thread_id === thread.id)) {
    const { items } = await firstItems((page) => thread.get("transcript", page), Infinity);
    const { entries } = await thread.get("thread/history");
    held.threads.push({ thread_id: thread.id, records: items, history: entries });
  }
  saveJson("export", held);
}
