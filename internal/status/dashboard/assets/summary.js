const figure = (kind, label, value, note) => el(`div.figure.${kind}`, el("span.label", label), el("strong", value), el("span.note", note));

function lastStart(holder, now) {
  const last = holder.until && [
    holder.at_least ? "The last starts in at least " : "The last should start in ", el("strong", duration(unix(holder.until) - now)),
    holder.at_least ? ", not before " : ", at about ", clockTime(holder.until, now),
  ];
  return [el("p.until", last || "When the last will start is unknown"), forecastNote(holder.until, holder)];
}

function headline({ tone, text, notes = [] }, holder, now) {
  return el(`div.headline.${tone}`, el("h2", text), holder && lastStart(holder, now), notes.map((note) => el("p.advice", sentence(note))));
}

function limitsFigure({ limits, waiting_for_limits }, now) {
  const oldest = limits.map((limit) => limit.waiting_since).filter(Boolean).sort((a, b) => unix(a) - unix(b))[0];
  return figure("limited", "Waiting for limits", number(waiting_for_limits), waiting_for_limits > 0 && oldest && ["oldest ", since(oldest, now)]);
}

function summary(status, words, now) {
  const { limits, queues, failures } = status;
  const [active, retrying, failed, expired, merged] = ["active", "retrying", "failed", "expired", "merged_today"].map((field) => sumOf(queues, field));
  const latest = failures.filter((failure) => failure.retrying + failure.failed > 0).map((failure) => failure.latest).filter(Boolean).sort((a, b) => unix(b) - unix(a))[0];
  const held = sumOf(status.policy_waits ?? [], "waiting");
  const observed = limits.filter(isObserved);
  return el("section.summary", headline(words.headline, status.holder, now), el("div.figures",
    limitsFigure(status, now),
    figure("pending", "Waiting for slots", number(status.waiting_for_slots), queues.some((queue) => queue.paused) && "or in a paused queue"),
    held > 0 && figure("policy", "Held by policies", number(held)),
    figure("running", "Running", number(active)),
    figure(retrying > 0 ? "retrying.some" : "retrying", "Retrying", number(retrying)),
    figure(failed > 0 ? "failed.some" : "failed", "Failed", number(failed), [latest && ["latest error ", ago(latest, now), " "], manageButton({}, "Review")]),
    expired > 0 && figure("expired", "Expired", number(expired), manageButton({ state: "expired" }, "Review")),
    merged > 0 && figure("merged", "Merged", number(merged), "since 00:00 UTC"),
    observed.length > 0 && figure("observed", "Not enforced", plural(observed.length, "limit"), names(observed.map((limit) => limit.name)))));
}

function warning(id, title, advice, items, view, cut) {
  return items.length > 0 && el(`section.warning.${id}`, el("p", el("strong", title), " ", el("span.note", advice)), shortList(id, items, 3, view), cut);
}

function heldTypes(id, title, advice, types) {
  return warning(id, title(plural(sumOf(types, "waiting"), "task")), advice, types,
    (held) => [named(held.type), el("span.note", ` ${number(held.waiting)} waiting${held.reason ? `: ${held.reason}` : ""}`)], cutNote(types, "types"));
}

// warnings tells of the faults in a deployment that no limit's card would show.
function warnings({ plain_workers, unknown_types, rule_failures }, { differences = [] }) {
  return [
    warning("differences", "The workers do not declare the same settings.", "Each goes by its own, as during a deploy.", differences, (note) => note),
    warning("plain", `Limits can be exceeded: ${plural(plain_workers.length, "asynq worker")} without Sluice.`,
      "Such a worker runs the tasks that it takes with no limit, unless it uses worker.Middleware.", plain_workers,
      ({ host, pid, queues }) => [named(host), el("span.note", ` PID ${pid}, on `, names(queues))]),
    heldTypes("unknown", (tasks) => `No worker knows the type of ${tasks}.`, "They wait for one that does, and fail if none comes.", unknown_types),
    heldTypes("rules", (tasks) => `Failing rules hold ${tasks}.`, "They are tried again, and the workers log the error.", rule_failures),
  ];
}
