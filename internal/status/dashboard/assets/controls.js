// The dialog in which a user acts. It lies outside the view, and its fields are never drawn anew, so no reading disturbs it.

const dialog = byId("controls");
const offered = (part) => dialog.dataset.offered.split(" ").includes(part);

// A visit lasts from one opening of the dialog to the next. Its scope is a limit, one key of it, a task type, or all tasks.
let visit;

const button = (kind, text, data, label = text) => fill(el(`button.${kind}`), { type: "button", "aria-label": label, ...data }, [text]);

function scopeName({ limit, key, type }) {
  if (limit) return key ? [named(limit), " / ", named(key)] : [named(limit), ", all keys"];
  return type ? ["Tasks of type ", named(type)] : "All tasks";
}

function manageButton(scope, text = "Manage") {
  const label = `${text}: ${el("span", scopeName(scope)).textContent}`;
  return offered(scope.limit ? "limits" : "tasks") && button("manage", text, { "data-scope": JSON.stringify(scope), "aria-haspopup": "dialog" }, label);
}

// focusScope keeps the focus with a key's button when the keys change places.
function focusScope(scope) {
  [...byId("view").querySelectorAll(".manage")].find((node) => node.dataset.scope === scope)?.focus({ preventScroll: true });
}

// ask never throws. A reply that is not the server's own becomes one with an error.
async function ask(request, signal) {
  try {
    const response = await fetch(pageURL(), {
      method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request), redirect: "manual",
      referrerPolicy: "same-origin", // with no referrer, some browsers hide the origin too
      signal: AbortSignal.any([AbortSignal.timeout(30000), signal].filter(Boolean)),
    });
    if (response.headers.get("Content-Type") === "application/json") {
      const reply = await response.json();
      if ("changed" in reply) return reply;
    }
    if (response.type === "opaqueredirect" || [401, 403, 405].includes(response.status)) return { error: "the request was refused. Reload the page to sign in" };
  } catch {
    // There is no reply, as below.
  }
  return { error: "no answer came. If you asked for a change, look whether it was made before you try again" };
}

// tell shows how a request ended, beside the buttons that made it.
function tell(id, done, error) {
  patch(byId(id), [done && el("span.done", done, " "), error && el("span.failed", capitalised(visible(error)), ".")].filter(Boolean));
}

// change makes one change at a time, so that a double click does not act twice. It gives nothing if the visit has ended.
async function change(id, request) {
  const mine = visit;
  if (mine.busy) return null;
  mine.busy = true;
  setText(id, "Working…");
  const reply = await ask({ ...mine.scope, ...request });
  mine.busy = false;
  pollSoon();
  return mine === visit ? reply : null;
}

function drawInForce({ allows, live, observed, pause, limit_paused }) {
  const end = pause && (pause.until ? `until ${clockTime(pause.until, Date.now() / 1000)}` : "until resumed");
  patch(byId("in-force"), [
    el("strong", allows), live ? badge("info", "live change") : badge("quiet", "as declared"), observed && badge("observed", "Not enforced"),
    pause && badge("bad", limit_paused ? "the whole limit is paused" : `${pauseCause(pause)}, ${end}`),
  ].filter(Boolean));
}

// fillFields shows every rate in force, since a change replaces them all.
function fillFields({ rates, concurrency }) {
  byId("rates").value = rates.join(", ");
  byId("concurrency").value = concurrency || "";
}

// showLimit reads what is in force. It fills the fields once, unless the user has been quicker.
async function showLimit() {
  const mine = visit;
  if (!dialog.open || !mine.scope.limit || mine.reading) return;
  const { changes } = mine;
  mine.reading = true;
  const { in_force, error } = await ask({ ...mine.scope, action: "show" }, mine.leaving.signal);
  mine.reading = false;
  if (mine !== visit || mine.changes !== changes) return;
  if (error) return tell("in-force", "", error);
  drawInForce(in_force);
  if (!mine.filled) fillFields(in_force);
  mine.filled = true;
}

async function changeLimit(done, request) {
  const reply = await change("limit-result", request);
  if (!reply) return;
  visit.changes++;
  const state = reply.in_force;
  const left = request.action === "resume" && state?.limit_paused ? " It waits until the whole limit is resumed too." : "";
  tell("limit-result", !reply.error && done + left, reply.error);
  if (!state) return;
  drawInForce(state);
  if (["set", "reset"].includes(request.action)) fillFields(state);
}

function openControls({ state = TASK_STATES[0], ...scope }) {
  visit?.leaving.abort();
  visit = { scope, leaving: new AbortController(), changes: 0, state, listings: {} };
  patch(byId("scope"), [el("span", scopeName(scope))]);
  for (const form of dialog.querySelectorAll("form")) form.reset();
  for (const id of ["limit-result", "tasks-result"]) setText(id, "");
  setText("in-force", "Reading…");
  byId("limit-controls").hidden = !scope.limit;
  byId("all-keys-note").hidden = Boolean(scope.key);
  byId("task-controls").hidden = !offered("tasks");
  if (!dialog.open) dialog.showModal();
  byId("close").focus();
  showLimit();
  if (offered("tasks")) listTasks();
}

function onSubmit(id, act) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

onSubmit("pause-form", () => changeLimit("Paused.", { action: "pause", for: byId("pause-for").value.trim() }));
onSubmit("rate-form", () => changeLimit("Changed.", {
  action: "set", concurrency: Number(byId("concurrency").value),
  // A rate ends in a letter. Any other comma is in a number.
  rates: byId("rates").value.split(/(?<=\p{L})\s*,/u).map((rate) => rate.trim()).filter(Boolean),
}));
byId("rate-form").addEventListener("input", () => { visit.filled = true; });
byId("resume").addEventListener("click", () => changeLimit("Resumed.", { action: "resume" }));
byId("undo").addEventListener("click", () => changeLimit("Reset.", { action: "reset" }));
byId("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => {
  if (dialog.open) return; // it has been opened again since
  visit.leaving.abort();
  focusScope(JSON.stringify(visit.scope));
});
document.addEventListener("click", ({ target }) => {
  const scope = target.closest("[data-scope]")?.dataset.scope;
  if (scope) openControls(JSON.parse(scope));
});
byId("read-only").hidden = offered("limits");
