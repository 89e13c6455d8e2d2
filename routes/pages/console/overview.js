// Charts of recent activity, and what is waiting now.

import { get, routeNames, session } from "./api.js";
import { chart } from "./chart.js";
import { h, put, sync } from "./dom.js";
import { count, duration, number, shortTime, words } from "./format.js";
import { poll } from "./live.js";
import { go } from "./place.js";
import { remembered } from "./tab.js";
import { badge, button, cells, heading, muted, row, select, table, time } from "./widgets.js";

const PERIODS = [
  ["15", "Last 15 minutes"],
  ["60", "Last hour"],
  ["360", "Last 6 hours"],
  ["1440", "Last 24 hours"],
];
const OUTCOMES = {
  waiting: "waiting",
  failed: "failed",
  refused: "refused",
  rest: "cancelled or left with no reply",
};
const TROUBLES = {
  failed: "failed",
  retrying: "waiting for the agent",
  refused: "refused",
  undelivered: "undelivered",
  delayed: "delayed at the provider",
};
const WAITING = [
  "Route",
  "State",
  "Queued or running",
  "Retrying",
  "Asking",
  "Unsent",
  "Failed",
  "Held",
];
const PROCESSES = ["Name", "Role", "Version", "Started", "Running turns"];
const MOST_CALLS = 10;
const chosen = remembered("overview", { route: "", step_seconds: "60" });

const total = (steps, of) => steps.reduce((sum, step) => sum + of(step), 0);
const troubles = (step) => Object.keys(TROUBLES).reduce((sum, name) => sum + step[name], 0);
const listed = (steps, labels) =>
  Object.entries(labels)
    .map(([name, label]) => [total(steps, (step) => step[name] ?? leftOver(step)), label])
    .flatMap(([size, label]) => (size ? `${number(size)} ${label}` : []))
    .join(", ");
const leftOver = (s) => s.messages - s.answered - s.waiting - s.failed - s.refused;
const tokens = (step) => step.input_tokens + step.output_tokens;
const CHARTS = [
  {
    title: "Messages",
    least: 4,
    format: number,
    series: [
      { name: "Received", tone: "faint", of: (step) => step.messages },
      { name: "Answered", tone: "accent", of: (step) => step.answered },
    ],
    summary: (steps) => [
      number(total(steps, (s) => s.answered)),
      `answered of ${number(total(steps, (s) => s.messages))}`,
      listed(steps, OUTCOMES),
    ],
  },
  {
    title: "Waits",
    least: 0.1,
    format: duration,
    series: [
      { name: "Longest", tone: "faint", of: (step) => step.longest_wait_seconds },
      { name: "Mean", tone: "accent", of: (step) => step.wait_seconds / (step.answered || 1) },
    ],
    summary: (steps) => [
      duration(total(steps, (s) => s.wait_seconds) / (total(steps, (s) => s.answered) || 1)),
      "to an answer, on average",
    ],
  },
  {
    title: "Trouble",
    least: 4,
    format: number,
    series: [
      { name: "All", tone: "warn", of: troubles },
      { name: "Failed turns", tone: "bad", of: (step) => step.failed },
    ],
    summary: (steps) => [number(total(steps, troubles)), "in all", listed(steps, TROUBLES)],
  },
  {
    title: "Tokens",
    least: 100,
    format: number,
    series: [
      { name: "In and out", tone: "faint", of: tokens },
      { name: "Out", tone: "accent", of: (step) => step.output_tokens },
    ],
    summary: (steps) => [number(total(steps, tokens)), "used by agents"],
  },
];

/** One call counts only so many records, so a busy period takes several. */
async function readActivity(signal) {
  const query = { ...chosen };
  let page = await get("api/activity", query, signal);
  const steps = new Map(page.steps.map((step) => [step.start, step]));
  let calls = 1;
  for (; page.next_cursor && calls < MOST_CALLS; calls++) {
    page = await get("api/activity", { ...query, cursor: page.next_cursor }, signal);
    for (const older of page.steps.filter(({ start }) => steps.has(start))) {
      const step = steps.get(older.start);
      const longest = Math.max(step.longest_wait_seconds, older.longest_wait_seconds);
      for (const name of Object.keys(older)) if (name !== "start") step[name] += older[name];
      step.longest_wait_seconds = longest;
    }
  }
  return { calls, steps: [...steps.values()], cutAt: page.next_cursor && page.complete_from };
}

function routeRow({ faults, ...route }) {
  const knownDown = route.listening === false || route.account_down || route.agent_down;
  const backlog = ({ count, oldest_seconds }) =>
    count ? [number(count), muted(` oldest ${duration(oldest_seconds)}`)] : muted("0");
  const toDeliveries = () => go("deliveries", route.name);
  const stopped = (state) =>
    route[state].count
      ? button(badge(state, `${number(route[state].count)} ${state}`), toDeliveries, {
          class: "link",
          "data-id": `${route.name} ${state}`,
        })
      : muted("0");
  return cells(WAITING, [
    button(route.name, route.webhook ? toDeliveries : () => go("threads", route.name), {
      class: "link",
      "data-id": route.name,
    }),
    row(
      route.listening === false && badge("down", "not receiving"),
      route.account_down && badge("down", "not sending"),
      route.agent_down && badge("down", "agent down"),
      faults.length > 0 && !knownDown && badge("down", words(faults[0])),
      !faults.length && !knownDown && (route.listening ? badge("listening") : muted("no fault")),
    ),
    ...[route.waiting, route.retrying, route.paused, route.unsent].map(backlog),
    ...["failed", "held"].map(stopped),
  ]);
}

function deployment(signal, alarms) {
  const [routes, processes] = [h("tbody"), h("tbody")];
  const { trouble } = poll(signal, 5, async () => {
    const status = await get("api/status", {}, signal);
    const raised = [
      ...status.faults.map(({ detail, mend }) => `${detail} ${mend}`),
      status.erasures_owed && `${count(status.erasures_owed, "erasure")} still to be finished.`,
    ];
    sync(alarms, raised.filter(Boolean), (text) => h("p.notice.warn", null, text));
    const faultsOf = (name) => status.faults.filter(({ route }) => route === name);
    const states = status.routes.map((route) => ({
      ...route,
      faults: faultsOf(route.name).map(({ kind }) => kind),
    }));
    sync(routes, states, routeRow);
    sync(processes, status.processes, (each) =>
      cells(PROCESSES, [
        h("code", null, each.name),
        each.role,
        each.version,
        time(each.started_at),
        number(each.running_turns),
      ]),
    );
  });
  const section = (title, columns, body) => [
    h("h2", null, title),
    h("div.card", null, table(title, columns, body)),
  ];
  return [
    section("Waiting now", WAITING, routes),
    section("Processes", PROCESSES, processes),
    trouble,
  ];
}

export async function overviewScreen(signal) {
  const routes = await routeNames();
  if (!routes.includes(chosen.route)) chosen.route = "";
  const charts = CHARTS.map(chart);
  const [cut, alarms] = [h("p.muted"), h("div.alarms", { role: "status" })];
  const { refresh, trouble } = poll(signal, 5, async () => {
    const { calls, steps, cutAt } = await readActivity(signal);
    for (const each of charts) each.update(steps);
    put(
      cut,
      cutAt && `There are too many messages to count further back than ${shortTime(cutAt)}.`,
    );
    return calls;
  });
  const choose = (name) => (value) => {
    chosen[name] = value;
    refresh();
  };
  return [
    heading(
      "Overview",
      select("Route", [["", "All routes"], ...routes], chosen.route, choose("route")),
      select("Period", PERIODS, chosen.step_seconds, choose("step_seconds")),
    ),
    trouble,
    alarms,
    h(
      "div.charts",
      null,
      charts.map((each) => each.element),
    ),
    cut,
    !session.routes && deployment(signal, alarms),
  ];
}
