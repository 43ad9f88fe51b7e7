// The dialog's list of the tasks that have ended badly. It changes only when the user asks, and each action names the tasks that it held.

const TASK_STATES = ["failed", "unknown", "expired"];
const STATE_NOTES = {
  failed: "These have no retries left. A retry goes through the limits, with all its retries again.",
  unknown: "Each of these calls was sent and never answered, so the API may have carried it out.",
  expired: "These did not start in time.",
};

const question = byId("question");
const countOf = ({ ids, more }) => number(ids.length) + (more ? "+" : "");

function taskItem(task, index, verb) {
  const act = (action, text) => button("small", text, { "data-act": action, "data-row": index }, `${text} ${exact(task.id)}`);
  const limitLink = ({ limit, key }) => (key && !visit.scope.key
    ? manageButton({ limit, key }, `${exact(limit)} / ${exact(key)}`) : el("span", named(limit), key && [" / ", named(key)]));
  return fill(el("li"), { "data-name": `${task.queue} ${task.id}` }, [
    row(named(task.id), act("retry", verb), act("drop", "Drop")),
    el("p", quoted(task.last_error ?? "")),
    el("p.note.facts", named(task.type), task.queue !== "default" && el("span", "queue ", named(task.queue)), task.limits.map(limitLink), task.last_failed && el("span", clockTime(task.last_failed, Date.now() / 1000))),
  ]);
}

function listingView({ listing, error }, state) {
  if (error) return [el("p.failed", capitalised(visible(error)), ".")];
  if (!listing) return [el("p.note", "Reading…")];
  const { rows, ids, more } = listing;
  if (ids.length === 0) return [el("p.note", `No ${state} tasks.`)];
  const [verb, all] = [state === "unknown" ? "Send again" : "Retry", `${more ? "the first" : "all"} ${number(ids.length)}`];
  return [
    el("p.note", STATE_NOTES[state]),
    el("div.buttons", button("all", state === "unknown" ? `Send ${all} again` : `Retry ${all}`, { "data-act": "retry" }), button("all.danger", `Drop ${all}`, { "data-act": "drop" })),
    el("ul", rows.map((task, index) => taskItem(task, index, verb))),
    el("p.foot", el("span", ids.length > rows.length && `Only the first ${number(rows.length)} are shown.`, more && [" For any number at once, use ", el("code", "worker tasks"), "."])),
  ];
}

function drawTasks() {
  const { listings, state } = visit;
  patch(byId("states"), TASK_STATES.map((name) => {
    const { listing } = listings[name] ?? {};
    return button("state", `${capitalised(name)}${listing ? ` ${countOf(listing)}` : ""}`, { "data-state": name, "aria-pressed": name === state });
  }));
  patch(byId("tasks"), listingView(listings[state] ?? {}, state));
}

// listTasks reads one state after another, beginning with the one on show, since each may read every failed task.
async function listTasks() {
  const mine = visit;
  const listings = (mine.listings = {});
  drawTasks();
  for (const state of new Set([mine.state, ...TASK_STATES])) {
    listings[state] = await ask({ ...mine.scope, action: "list", state }, mine.leaving.signal);
    if (mine !== visit || mine.listings !== listings) return;
    drawTasks();
  }
}

// confirmed asks a question, with the focus on the answer that does nothing.
function confirmed(title, detail, yes) {
  setText("question-title", title);
  patch(byId("question-scope"), [el("span", scopeName(visit.scope))]);
  setText("question-detail", detail);
  setText("yes", yes);
  question.returnValue = "";
  question.showModal();
  return new Promise((resolve) => question.addEventListener("close", () => resolve(question.returnValue === "yes"), { once: true }));
}

function mayChange(action, state, ids, doubtful) {
  const tasks = plural(ids.length, `${state} task`);
  const which = ids.length === 1 ? `Task ${exact(ids[0])}` : null;
  if (action === "drop") return confirmed(`Drop ${tasks}?`, `${which ?? "They"} will be deleted for good.`, `Drop ${plural(ids.length, "task")}`);
  return !doubtful || confirmed(`Send ${tasks} again?`,
    `The API may already have carried out ${ids.length === 1 ? "this call" : `${number(doubtful)} of these calls`}. A second call can charge or send twice, so check with the API first.`,
    `Send ${plural(ids.length, "call")} again`);
}

async function changeTasks(action, index) {
  const { state, listings, busy } = visit;
  const { listing } = listings[state];
  const task = listing.rows[index];
  const [ids, doubtful] = task ? [[task.id], Number(task.doubtful)] : [listing.ids, listing.doubtful];
  if (busy || !(await mayChange(action, state, ids, doubtful))) return;
  const reply = await change("tasks-result", { action, state, ids, queue: task?.queue });
  if (!reply) return;
  const done = `${action === "drop" ? "Dropped" : "Retried"} ${plural(reply.changed, `${state} task`)}.`;
  tell("tasks-result", (!reply.error || reply.changed > 0) && done, reply.error);
  byId("states").querySelector("[aria-pressed=true]").focus(); // the button that was pressed is about to go
  listTasks();
}

byId("task-controls").addEventListener("click", ({ target, detail }) => {
  const { state, act, row: index } = target.dataset;
  // By the second click of a double click, another task may lie under the pointer.
  if (act && detail < 2) changeTasks(act, index);
  if (!state) return;
  visit.state = state;
  drawTasks();
});
byId("list-again").addEventListener("click", listTasks);
for (const id of ["yes", "no"]) byId(id).addEventListener("click", ({ detail }) => detail < 2 && question.close(id));
