// Erasure requests, and the receipts of those that are done.

import { get } from "./api.js";
import { show } from "./dialogs.js";
import { h } from "./dom.js";
import { fullTime, number, words } from "./format.js";
import { liveTable } from "./live.js";
import { badge, button, facts, heading, muted, saveJson, time } from "./widgets.js";

const erased = ({ counts }) =>
  Object.entries(counts)
    .filter(([, n]) => n)
    .map(([what, n]) => `${words(what)} ${number(n)}`)
    .join(", ") || "nothing was held";

function showReceipt(receipt) {
  return show(
    "Erasure receipt",
    facts([
      ["Id", h("code", null, receipt.id)],
      ["Subject", receipt.subject],
      ["Routes", receipt.routes.join(", ")],
      ["Asked", `${fullTime(receipt.asked_at)}, by ${receipt.asked_by}`],
      ["Verified", receipt.verified_at && fullTime(receipt.verified_at)],
      ["Erased", erased(receipt)],
      ["Read back", receipt.read_back.join(", ")],
      ["Only told to forget", receipt.told_to_forget.join(", ")],
      [
        "Agents may still hold",
        Object.entries(receipt.agents_may_hold)
          .map((held) => held.join(": "))
          .join("; "),
      ],
      ["Agents not reached", receipt.unreached_agents.join(", ")],
      ["Team chats that may still hold posts", receipt.team_chats.join(", ")],
      ["Routes that could not read it", receipt.unread_routes.join(", ")],
    ]),
    h("p.muted", null, "A receipt holds no content and no address."),
    button("Download", () => saveJson(`receipt-${receipt.id}`, receipt)),
  );
}

export async function receiptsScreen(signal) {
  const { element } = liveTable(signal, {
    label: "Erasures",
    none: "No erasure has been requested.",
    seconds: 2,
    readPage: (page) => get("api/erasures", page, signal),
    columns: {
      Asked: (erasure) => time(erasure.asked_at),
      Subject: (erasure) => erasure.subject,
      State: (erasure) => [badge(erasure.status), erasure.error && muted(` ${erasure.error}`)],
      Erased: ({ receipt, progress }) =>
        receipt ? erased(receipt) : `${progress.threads_done} of ${progress.threads_total} threads`,
      Actions: ({ receipt }) =>
        receipt && button("Receipt", () => showReceipt(receipt), { class: "small" }),
    },
  });
  return [heading("Receipts"), element];
}
