// Replies that have not left.

import { call, can, get, post, routePath } from "./api.js";
import { ask } from "./dialogs.js";
import { h, put } from "./dom.js";
import { count, number, threadName } from "./format.js";
import { liveTable } from "./live.js";
import { go, here, onMove, openThread } from "./place.js";
import { remembered } from "./tab.js";
import { badge, button, heading, muted, row, select, theirs, time, toast } from "./widgets.js";

const STATES = [
  {
    status: "",
    name: "Stopped",
    counted: ["failed", "held"],
    none: "No reply has failed or is held",
  },
  { status: "pending", name: "Waiting", counted: ["pending"], none: "No reply is waiting" },
  { status: "discarded", name: "Discarded", counted: [], none: "No reply has been discarded" },
];
const BULK_WARNINGS = {
  failed: "One whose cause has not been mended will fail again.",
  held:
    "Some may have arrived already, and would arrive twice. " +
    "Some may be an agent's words in a thread that an operator has taken over.",
};

const wanted = remembered("deliveries", { status: "" });

/** Retry and Discard, for the parts that `findParts` gives when one is pressed. */
export function deliveryActions(route, findParts, refresh) {
  async function decide(verb) {
    const decided = [];
    for (const { id, status, attempts } of await findParts()) {
      // One that is waiting is tried by itself, so its count is no sign of another operator.
      const query = { if_status: status, if_attempts: status !== "pending" && String(attempts) };
      decided.push(await call("POST", `${routePath(route)}/deliveries/${id}/${verb}`, { query }));
    }
    return decided;
  }
  async function retry() {
    const [first] = await decide("retry").finally(refresh);
    toast(first.behind ? "It follows an earlier reply, which is tried now." : "Trying again.");
  }
  const discard = () =>
    ask({
      title: "Discard this reply?",
      content: h("p", null, "It will never be sent, and later replies stop waiting for it."),
      verb: "Discard",
      danger: true,
      action: () => decide("discard").finally(refresh),
    });
  return (
    can("operate") && [
      button("Retry", retry, { class: "small" }),
      button("Discard", discard, { class: "small" }),
    ]
  );
}

function stateOf({ status, reason, behind, next_retry_at }) {
  const why = behind ? "behind an earlier reply to this address" : theirs(reason);
  const next = !behind && new Date(next_retry_at) > new Date();
  return [badge(status), " ", why, next && muted(" next try ", time(next_retry_at))];
}

/** Of those that were there when it was pressed, and none that stops later. */
async function retryAll(route, status) {
  const { items, counts } = await get("api/deliveries", { route, status, limit: 1 });
  if (!items.length) return toast("None is left.");
  const routes = Object.keys(counts).filter(
    (each) => counts[each][status] && (!route || route === each),
  );
  const sizes = routes.map((each) => `${number(counts[each][status])} on ${each}`).join(", ");
  async function action() {
    let [retried, passed] = [0, 0];
    for (const each of routes) {
      let cursor = null;
      do {
        const body = { status, through: items[0].id, cursor };
        const page = await post(`${routePath(each)}/deliveries/retry`, body);
        retried += page.items.length;
        passed += page.passed_over.length;
        cursor = page.next_cursor;
      } while (cursor);
    }
    const rest = passed ? ` Passed over ${number(passed)}, which had changed meanwhile.` : "";
    toast(`Trying ${count(retried, "part")} again.${rest}`, passed ? "bad" : "");
  }
  await ask({
    title: `Retry all that ${status === "held" ? "are held" : "failed"}?`,
    content: [h("p", null, `${sizes}, oldest first.`), h("p", null, BULK_WARNINGS[status])],
    verb: "Retry all",
    danger: status === "held",
    action,
  });
}

export async function deliveriesScreen(signal) {
  const chosenRoute = () => here().route ?? "";
  const chooser = select("Route", [], "", (route) => go("deliveries", route));
  const none = h("span");
  const tabs = STATES.map(({ status }) => {
    function choose() {
      wanted.status = status;
      restart();
    }
    return button("", choose);
  });
  const bulk = Object.keys(BULK_WARNINGS).map((status) => ({
    status,
    control: button("", () => retryAll(chosenRoute(), status).then(restart), { hidden: true }),
  }));
  let offered;

  function showCounts(counts) {
    const route = chosenRoute();
    const total = (statuses, on = route) =>
      (on ? [counts[on] ?? {}] : Object.values(counts))
        .flatMap((each) => statuses.map((status) => each[status] ?? 0))
        .reduce((sum, each) => sum + each, 0);
    const state = STATES.find(({ status }) => status === wanted.status) ?? STATES[0];
    for (const [n, { name, counted }] of STATES.entries()) {
      put(tabs[n], name, counted.length && ` ${number(total(counted))}`);
      tabs[n].ariaPressed = String(STATES[n] === state);
    }
    for (const { status, control } of bulk) {
      put(control, `Retry ${number(total([status]))} ${status}`);
      control.hidden = !can("operate") || !state.counted.includes(status) || !total([status]);
    }
    put(none, state.none, route ? ` on ${route}.` : ", on any route.");
    const options = [...new Set(["", route, ...Object.keys(counts)])].sort().map((each) => {
      const size = state.counted.length ? ` (${number(total(state.counted, each))})` : "";
      return [each, (each || "All routes") + size];
    });
    if (offered !== options.join()) put(chooser, [...select("", options).children]);
    [offered, chooser.value] = [options.join(), route];
  }
  async function readPage(page) {
    const query = { ...page, route: chosenRoute(), status: wanted.status };
    const found = await get("api/deliveries", query, signal);
    showCounts(found.counts);
    return found;
  }
  const { element, refresh, restart } = liveTable(signal, {
    label: "Deliveries",
    none,
    seconds: 3,
    readPage,
    columns: {
      Thread: (part) => [
        part.thread_id
          ? button(theirs(part.name || threadName(part.thread_id)), () => openThread(part), {
              class: "link",
            })
          : "For the team",
        h("div", null, muted(`on ${part.route}`)),
      ],
      Reply: (part) => h("bdi.clamp", null, part.text || muted("No text")),
      State: stateOf,
      Queued: (part) => time(part.queued_at),
      Tries: (part) => number(part.attempts),
      Actions: (part) =>
        part.status !== "discarded" && row(deliveryActions(part.route, () => [part], refresh)),
    },
  });
  onMove(signal, restart);
  showCounts({});
  const controls = bulk.map(({ control }) => control);
  return [heading("Deliveries", controls, chooser), h("div.tabs", null, tabs), element];
}
