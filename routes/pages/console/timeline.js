// From records to what happened, each thing once and in the order of time. One record can hold a
// message, questions and a reply, and other records can fall between those.

const isStep = ({ id }) => id.includes("-step");

/** The turn's messages in the history, which has its files and its tool calls. */
function entriesOf(record, byId) {
  const id = record.message_id;
  // Versions are the History view's business, and would redraw a message that has not changed.
  const entries = record.history_ids
    .filter((each) => byId.has(each))
    .map((each) => ({ ...byId.get(each), variant: null }));
  return {
    found: entries.length > 0,
    own: entries.find((each) => each.id === id || each.id.startsWith(`${id}-answer`)),
    reply: entries.find((each) => each.id === `${id}-reply`),
    questions: entries.filter((each) => each.id.startsWith(`${id}-question`)),
    steps: entries.filter(isStep),
  };
}

/** Each is `{what, at, record, …}`. `records` are newest first. */
export function timeline(records, history) {
  const byId = new Map(history.entries.map((entry) => [entry.id, entry]));
  const readFrom = history.cursor ? parseInt(history.entries[0].id, 10) : 0;
  const paused = records.find(({ question }) => question);
  const moments = [];
  for (const record of records.toReversed()) {
    const { own, reply, questions, steps, found } = entriesOf(record, byId);
    const { message_id, kind, closed_at, closed_questions, history_ids } = record;
    let latest = 0;
    function add(what, at, more = {}) {
      // Two hosts' clocks may differ, and must not put a reply ahead of its message.
      latest = Math.max(latest, Date.parse(at) || 0);
      moments.push({ order: latest, moment: { what, at, record, ...more } });
    }
    if (kind === "operator") {
      if (closed_at) add("reply", closed_at, { entry: reply, steps, interim: false });
      continue;
    }
    add("message", record.accepted_at, {
      entry: own,
      elsewhere: history_ids.length > 0 && !found && Number(message_id) > readFrom,
      behindQuestion: Number(paused?.message_id) < Number(message_id),
    });
    // Nothing says when these were sent, but what leads up to a question is the commonest.
    // The gateway's own were said while the message waited.
    const asks = Boolean(record.question) || closed_questions.length > 0;
    for (const place of record.interim.keys()) {
      const notice = record.interim_notices.includes(place);
      if (asks || notice) add("interim", null, { place, notice });
    }
    for (const question of closed_questions) {
      if (question.to === "operator") add("decision", question.closed_at, { question });
      else {
        const entry = questions.find(({ content }) => content === question.text);
        add("question", question.asked_at, { question, entry });
      }
    }
    add("reply", closed_at, { entry: reply, steps, interim: !asks });
  }
  return moments.sort((one, other) => one.order - other.order).map(({ moment }) => moment);
}
