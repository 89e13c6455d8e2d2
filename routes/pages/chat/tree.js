// Drawing the server's parsed Markdown. A node is a text, or [tag, attributes, ...children].

import { button, element, icon, label, linkTo } from "./page.js";

const plain = (tag) => () => element(tag, {});
const block = (tag) => () => element(tag, { dir: "auto" });
const cell = (tag) => (attributes) => element(tag, { className: attributes.align ?? "" });
// The page has its own headings, and an agent's need not come in order.
const heading = (level) => () => element("p", { className: `heading-${level}`, dir: "auto" });

const TAGS = new Map(
  Object.entries({
    ...Object.fromEntries(
      ["strong", "em", "del", "hr", "thead", "tbody", "tr"].map((tag) => [tag, plain(tag)]),
    ),
    ...Object.fromEntries([1, 2, 3, 4, 5, 6].map((level) => [`h${level}`, heading(level)])),
    p: () => element("p", {}),
    ul: block("ul"),
    blockquote: block("blockquote"),
    code: () => element("code", { dir: "ltr" }),
    th: cell("th"),
    td: cell("td"),
    a: ({ href }) => element("a", linkTo(href)),
    ol: ({ start }) => element("ol", { start, dir: "auto" }),
    li: (attributes) => element("li", attributes.value ? { value: attributes.value } : {}),
    table: () => scrolling("div", "table", element("table", { className: "inner" })),
    pre: codeBlock,
  }),
);

// It may be wider than the page, so the keyboard must be able to reach it.
function scrolling(tag, name, inner) {
  const properties = { className: name, tabIndex: 0, role: "group", ariaLabel: label(name) };
  return element(tag, { ...properties, dir: name === "code" ? "ltr" : "auto" }, inner);
}

function codeBlock({ language }) {
  const code = element("code", { className: "inner" });
  const word = element("span", { ariaLive: "polite" }, label("copy"));
  const onclick = async () => {
    if (!(await copied(code))) return;
    word.textContent = label("copied");
    setTimeout(() => (word.textContent = label("copy")), 2000);
  };
  const bar = element(
    "div",
    {},
    element("span", {}, language),
    button({ onclick }, icon("copy"), word),
  );
  return element("div", { className: "listing" }, bar, scrolling("pre", "code", code));
}

async function copied(code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    return true;
  } catch {
    // Plain HTTP has no clipboard API, and a site's own frame may not be allowed it.
    getSelection()?.selectAllChildren(code);
    return document.execCommand("copy");
  }
}

const drawn = new WeakMap();

/** Make `parent` show these nodes after its first `keep`, changing only what differs. So a reply
 * that streams keeps its place, and whatever was scrolled within it. */
export function draw(parent, nodes, keep = 0) {
  let next = parent.childNodes[keep] ?? null;
  for (const node of nodes) {
    const old = next;
    next = old?.nextSibling ?? null;
    const made = redrawn(old, node);
    if (!old) parent.append(made);
    else if (made !== old) old.replaceWith(made);
  }
  while (next) {
    const surplus = next;
    next = surplus.nextSibling;
    surplus.remove();
  }
  return parent;
}

// A table that is too wide would otherwise put each word on a line of its own, and scroll anyway.
const leastWidth = ({ length }) => `calc(${Math.min(length, length > 40 ? 16 : 9)}ch + 1.3rem)`;
// Its box takes the bullet's place.
const isTask = (item) => /^[☐☑] /.test(item.textContent);

function redrawn(old, node) {
  if (typeof node === "string") {
    if (!(old instanceof Text && node.startsWith(old.data))) return new Text(node);
    if (node.length > old.length) old.appendData(node.slice(old.length));
    return old;
  }
  const [tag, attributes, ...children] = node;
  const opening = JSON.stringify([tag, attributes]);
  let { made, inner } = (old && drawn.get(old)?.opening === opening && drawn.get(old)) || {};
  if (!made) {
    made = (TAGS.get(tag) ?? plain("span"))(attributes);
    inner = made.querySelector(".inner") ?? made;
    drawn.set(made, { opening, made, inner });
  }
  draw(inner, children);
  if (tag === "td") made.style.minWidth = leastWidth(made.textContent);
  if (tag === "li") made.classList.toggle("task", isTask(made));
  return made;
}
