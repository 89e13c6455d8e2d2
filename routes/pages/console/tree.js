// The history's whole tree, with no content.

import { can } from "./api.js";
import { holders, selectBranch } from "./branches.js";
import { h, sync } from "./dom.js";
import { count } from "./format.js";
import { badge, button, empty, facts, row } from "./widgets.js";

/** Groups by the group that they follow. A line goes on flat, and its alternatives hang off it. */
function childrenOf(groups) {
  const holder = holders(groups);
  return Map.groupBy(groups, (group) => holder.get(group.parent_id) ?? null);
}

function drawGroup(thread, group, isLeaf) {
  const label = ({ role, state }) =>
    state === "live" ? badge("live", role) : badge("held", state);
  const last = group.messages.at(-1).id;
  const select = () => selectBranch(thread, last);
  return h(
    group.selected ? "li.chosen" : "li",
    null,
    row(
      h("code", null, group.messages[0].id),
      group.messages.map(label),
      isLeaf && group.selected && badge("selected"),
      isLeaf && !group.selected && can("operate") && button("Select", select, { class: "small" }),
    ),
  );
}

function drawLine(thread, children, first) {
  const items = [];
  for (let siblings = first; siblings; ) {
    const main = siblings.find((group) => group.selected) ?? siblings[0];
    for (const other of siblings)
      if (other !== main)
        items.push(h("li", null, h("ol", null, drawLine(thread, children, [other]))));
    siblings = children.get(main);
    items.push(drawGroup(thread, main, !siblings));
  }
  return items;
}

function drawOutline(thread, { groups, branch_points, owners }) {
  if (!groups.length) return empty("The history is empty.");
  const children = childrenOf(groups);
  const summary = facts([
    ["Shape", `${count(groups.length, "group")}, ${count(branch_points.length, "branch point")}`],
    ["Owners", owners.map(({ id, state }) => `${id} (${state})`).join(", ")],
  ]);
  return h(
    "div.outline",
    null,
    h("ol.tree", null, drawLine(thread, children, children.get(null))),
    summary,
  );
}

export function treeView(thread) {
  const element = h("div");
  let revision;
  async function load() {
    // The tree can be large, so it is read again only when the history has changed.
    const latest = (await thread.get("thread/history", { limit: 1 })).revision;
    if (latest !== revision)
      sync(element, [await thread.get("thread/tree")], (outline) => drawOutline(thread, outline));
    thread.revision = revision = latest;
  }
  return { element, load };
}
