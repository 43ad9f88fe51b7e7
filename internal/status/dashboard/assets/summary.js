const figure = (kind, label, value, note) => el(`div.figure.${kind}`, el("span.label", label), el("strong", value), el("span.note", note));
const tasksWait = (count) => `${plural(count, "task")} ${count === 1 ? "waits" : "wait"}`;

const LIMIT_HOLDS = {
  rate: "the rate of ",
  "learnt rate": "the learnt rate of ",
  concurrency: "the concurrency cap of ",
  pause: "a pause of ",
  outage: "the API behind ",
};
const FLEET_HOLDS = { slots: "for a worker slot", "queue paused": "in a paused queue", "no workers": "for a worker to be started" };
const STOPPED = ["pause", "outage", "queue paused", "no workers"];

function holderText({ reason, limit, key, waiting }, apis) {
  if (!limit) return `${tasksWait(waiting)} ${FLEET_HOLDS[reason] ?? `(${reason})`}`;
  const outages = apis.filter((api) => api.limit === limit && api.down_since);
  const outage = outages.find((api) => api.key === (key ?? "")) ?? outages[0] ?? {};
  return [plural(waiting, "task"), key && [" of ", named(key)], waiting === 1 ? " is" : " are", " held by ",
    LIMIT_HOLDS[reason] ?? `${reason} at `, named(limit), reason === "outage" && `, which is ${outageCause(outage)}`];
}

// otherWaits words the first kind of waiting task that there is, when the server names no holder.
function otherWaits({ limits, queues, rule_failures, unknown_types }) {
  const [count, what] = [
    [Math.max(0, ...limits.map((limit) => limit.waiting)), "for a limit"],
    [sumOf(queues, "pending"), FLEET_HOLDS.slots],
    [sumOf(unknown_types, "waiting"), "for a worker that knows the type"],
    [sumOf(rule_failures, "waiting"), "for a rule that fails"],
    [sumOf(queues, "retrying"), "for a retry"],
  ].find(([waiting]) => waiting > 0) ?? [];
  return count && `${tasksWait(count)} ${what}`;
}

function headline(status, now) {
  const { holder } = status;
  if (!holder) {
    const waits = otherWaits(status);
    return el(`div.headline.${waits ? "waiting" : "clear"}`, el("h2", waits || "Nothing is waiting"));
  }
  const last = holder.until && [
    holder.at_least ? "The last starts in at least " : "The last should start in ", el("strong", duration(unix(holder.until) - now)),
    holder.at_least ? ", not before " : ", at about ", clockTime(holder.until, now),
  ];
  return el(`div.headline.${STOPPED.includes(holder.reason) ? "stopped" : "waiting"}`,
    el("h2", holderText(holder, status.apis)),
    el("p.until", last || "When the last will start is unknown"),
    forecastNote(holder.until, holder));
}

// A task counts under each of its limits, so with several backlogs only the least that can be waiting is known.
function limitsFigure(limits, now) {
  const backlogs = limits.filter((limit) => limit.waiting > 0);
  const oldest = backlogs.map((limit) => limit.waiting_since).filter(Boolean).sort((a, b) => unix(a) - unix(b))[0];
  const largest = Math.max(0, ...backlogs.map((limit) => limit.waiting));
  return figure("limited", "Waiting for limits", `${number(largest)}${backlogs.length > 1 ? "+" : ""}`, oldest && ["oldest ", since(oldest, now)]);
}

function summary(status, now) {
  const { limits, queues, failures } = status;
  const [pending, active, retrying, failed] = ["pending", "active", "retrying", "failed"].map((field) => sumOf(queues, field));
  const paused = sumOf(queues.filter((queue) => queue.paused), "pending");
  const latest = failures.map((failure) => failure.latest).filter(Boolean).sort((a, b) => unix(b) - unix(a))[0];
  const observed = limits.filter(isObserved);
  return el("section.summary", headline(status, now), el("div.figures",
    limitsFigure(limits, now),
    figure("pending", "Waiting for slots", number(pending), paused > 0 && `${number(paused)} in paused queues`),
    figure("running", "Running", number(active)),
    figure(retrying > 0 ? "retrying.some" : "retrying", "Retrying", number(retrying)),
    figure(failed > 0 ? "failed.some" : "failed", "Failed", number(failed), latest && ["latest error ", ago(latest, now)]),
    observed.length > 0 && figure("observed", "Not enforced", plural(observed.length, "limit"), named(observed.map((limit) => limit.name).join(", ")))));
}

function warning(id, title, advice, items, view, cut) {
  return items.length > 0 && el(`section.warning.${id}`, el("p", el("strong", title), " ", el("span.note", advice)), shortList(id, items, 3, view), cut);
}

function heldTypes(id, title, advice, types) {
  return warning(id, title(plural(sumOf(types, "waiting"), "task")), advice, types,
    (held) => [named(held.type), el("span.note", ` ${number(held.waiting)} waiting`)], cutNote(types, "types"));
}

// warnings tells of the faults in a deployment that no limit's card would show.
function warnings({ plain_workers, unknown_types, rule_failures }) {
  return [
    warning("plain", `Limits can be exceeded: ${plural(plain_workers.length, "asynq worker")} without Sluice.`,
      "Such a worker runs the tasks that it takes with no limit, unless it uses worker.Middleware.", plain_workers,
      ({ host, pid, queues }) => [named(host), el("span.note", ` PID ${pid}, on `, named(queues.join(", ")))]),
    heldTypes("unknown", (tasks) => `No worker knows the type of ${tasks}.`, "They wait for one that does, and fail if none comes.", unknown_types),
    heldTypes("rules", (tasks) => `Failing rules hold ${tasks}.`, "They are tried again, and the workers log the error.", rule_failures),
  ];
}
