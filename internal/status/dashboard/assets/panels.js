// The server lists this many of a queue's batches that go on, and as many that have ended.
const SERVER_BATCHES = 50;
const RUN_TONES = { done: "good", failed: "bad", retrying: "warn", running: "info" };

const row = (...children) => el("div.row", children);
const counts = (item, words) => Object.entries(words).filter(([field]) => item[field] > 0).map(([field, word]) => `${number(item[field])} ${word}`);

// A panel with no items is left out.
function panel(id, title, items, view, foot, count = items.length) {
  return items.length > 0 && el(`section.card.panel.${id}`, el("h2.label", title, el("span.count", number(count))), shortList(id, items, 5, view), foot);
}

function failureItem(failure, now) {
  return [
    row(named(failure.type), failure.retrying > 0 && badge("warn", `${number(failure.retrying)} retrying`), failure.failed > 0 && badge("bad", `${number(failure.failed)} failed`),
      failure.expired > 0 && badge("warn", `${number(failure.expired)} expired`)),
    el("p", quoted(failure.cause)),
    el("p.note", failure.latest && [ago(failure.latest, now), " · "], "such as ", el("code", visible(failure.example_id))),
    (failure.failed > 0 || failure.expired > 0) && manageButton({ type: failure.type, state: failure.failed > 0 ? undefined : "expired" }, "Review this type"),
  ];
}

function policyItem(wait, reasons, now) {
  return [
    row(named(wait.type), badge("quiet", `${number(wait.waiting)} waiting`)),
    el("p.note", reasons[wait.reason], wait.until && [wait.at_least ? " · in at least " : " · in ", until(wait.until, now)]),
  ];
}

function pauseItem(pause, now) {
  return [
    row(el("span.name", named(pause.limit), pause.key && [" / ", named(pause.key)]), badge("bad", pauseEnd(pause, now))),
    row(el("p.note", pauseCause(pause)), manageButton({ limit: pause.limit, key: pause.key || undefined })),
  ];
}

function pausesFoot({ pauses, pause_count }) {
  return pause_count > pauses.length && el("p.foot", `Only ${number(pauses.length)} are listed. Search for a key to see its pause.`);
}

function batchState(batch, apis, now) {
  if (batch.ended) return batch.cancelled > 0 ? badge("quiet", "cancelled") : batch.failed > 0 ? badge("bad", "ended with failures") : badge("good", "done");
  if (batch.api?.down_since) return badge("bad", visible(wordsOf(batch.api, apis)?.outage ?? "held"));
  if (!batch.sealed) return el("span.note", "enqueueing");
  if (batch.waiting === 0) return el("span.note", "finishing");
  return el("span.note", batch.expected_finish ? forecast(batch.expected_finish, batch, now, (time) => `${time} left`) : "finish unknown");
}

function batchItem(batch, apis, now) {
  return [
    row(named(batch.id), batchState(batch, apis, now)),
    bar(batch.total, ["done", batch.done], ["failed", batch.failed], ["cancelled", batch.cancelled + (batch.skipped ?? 0)], ["used", batch.running]),
    el("p.note", [`${number(batch.done)} of ${number(batch.total)} done`, ...counts(batch, { failed: "failed", cancelled: "cancelled", skipped: "skipped", running: "running", waiting: "waiting" })].join(" · "),
      !batch.ended && !batch.api?.down_since && batch.api?.learnt_rate > 0 && el("span.slowed", ` · ${conditionOf(batch.api, apis)}`)),
    batch.sealed && forecastNote(batch.expected_finish, batch),
  ];
}

function batchesFoot(batches) {
  const groups = Map.groupBy(batches, (batch) => `${batch.ended} ${batch.queue}`);
  return [...groups.values()].some((group) => group.length >= SERVER_BATCHES)
    && el("p.foot", `Of each queue, only the latest ${SERVER_BATCHES} that go on and ${SERVER_BATCHES} that have ended are listed.`);
}

function lastTick({ last, outcome, run_state }, now) {
  if (!last) return "has not run yet";
  if (outcome === "skipped") return ["tick skipped ", ago(last, now)];
  return ["last run enqueued ", ago(last, now), !run_state && "; its outcome is not known"];
}

function scheduleItem(schedule, now) {
  return [
    row(named(schedule.name), schedule.run_state && badge(RUN_TONES[schedule.run_state] ?? "quiet", schedule.run_state)),
    schedule.run_error && el("p", quoted(schedule.run_error)),
    schedule.skipped > 0 && el("p.note", `${number(schedule.skipped)} skipped as unfinished from earlier runs`),
    el("p.note", lastTick(schedule, now), schedule.next && [" · next in ", until(schedule.next, now)]),
    el("p.note", el("code", visible(schedule.cron)), ` · ${visible(schedule.timezone)}`),
  ];
}

function queueItem(queue) {
  return [
    row(named(queue.name), queue.paused && badge("bad", "paused")),
    el("p.note", [`${number(queue.active)} running`, ...counts(queue, { pending: "pending", retrying: "retrying", failed: "failed", expired: "expired", merged_today: "merged today" })].join(" · ")),
  ];
}

// Each panel has first what most needs a look, so that a short list does not hide it.
function panels(status, words, now) {
  const first = (items, matters) => items.toSorted((a, b) => Boolean(matters(b)) - Boolean(matters(a)));
  return [
    panel("failures", "Failures by cause", status.failures, (failure) => failureItem(failure, now), words.failure_notes?.map((note) => el("p.foot", sentence(note)))),
    panel("pauses", "Pauses", status.pauses, (pause) => pauseItem(pause, now), pausesFoot(status), status.pause_count),
    panel("policies", "Held by policies", status.policy_waits ?? [], (wait) => policyItem(wait, words.policy_reasons, now)),
    panel("batches", "Batches", first(status.batches, (batch) => !batch.ended), (batch) => batchItem(batch, status.apis, now), batchesFoot(status.batches)),
    panel("schedules", "Schedules", first(status.schedules, (schedule) => schedule.run_error), (schedule) => scheduleItem(schedule, now)),
    panel("queues", "Queues", first(status.queues, (queue) => queue.paused), queueItem),
  ];
}
