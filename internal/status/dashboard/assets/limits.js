// KEY_STEPS are the lengths that a table of keys can have. The server reads no others.
const KEY_STEPS = [/*keySteps*/];

const isObserved = (limit) => limit.mode === "observe";
const urgentText = (backlog) => backlog.urgent > 0 && `${number(backlog.urgent)} urgent`;
const pauseCause = (pause) => (pause.cause === "pushback" ? "paused by the API" : "paused by an operator");
const pauseEnd = (pause, now) => (pause.until ? until(pause.until, now, (time) => `${time} left`) : "until resumed");
const keysWanted = (limit) => lengths.get(`keys:${limit.name}`) || KEY_STEPS[0];

function observedNotice({ observed }, now) {
  return observed && el("p.notice.observed", el("strong", "This limit is not enforced: it admits everything."),
    el("span", observed.calls > 0
      ? [`It would have held ${number(observed.would_hold)} of ${plural(observed.calls, "call")} in the last `, since(observed.since, now), "."]
      : "It has seen no calls yet."));
}

function tierList({ name, tiers = [] }) {
  const allows = (tier) => [...tier.rates, tier.concurrency && `${number(tier.concurrency)} at once`,
    tier.weight && `weight ${tier.weight}`, tier.reserve && `reserve ${percent(tier.reserve)}`].filter(Boolean).join(", ");
  return tiers.length > 0 && el("div.tiers", el("span.label", "Tiers"),
    shortList(`tiers:${name}`, tiers, 8, (tier) => el("span.tier", named(tier.name), el("span.note", ` ${allows(tier)}`))));
}

function meter(used, size, label, reserved = 0) {
  const open = size - reserved;
  const unusedReserve = reserved > 0 ? [["free", Math.max(0, open - used)], ["reserved", Math.max(0, Math.min(reserved, size - used))]] : [];
  return el("div.meter", bar(size, [used >= 0.9 * open ? "full" : "used", used], ...unusedReserve),
    el("span", el("span.amount", number(used)), ` of ${label}`, reserved > 0 && `, ${number(reserved)} reserved`));
}

// wordsOf gives the server's words for the state of a key's or a batch's API.
const wordsOf = ({ limit, key, all_keys, type }, apis) => apis.find((api) => api.limit === limit && api.type === type
  && (all_keys ? api.all_keys : !api.all_keys && api.key === key));
const conditionOf = (api, apis) => wordsOf(api, apis)?.condition;

// outageOf finds the open breaker that holds all of a limit, if there is one.
const outageOf = (limit, apis) => apis.find((api) => api.limit === limit.name && api.down_since && !api.type
  && (api.all_keys || (api.key === "" && limit.key_count <= 1)));

function apiBadge(api, apis) {
  const condition = api && conditionOf(api, apis);
  return condition && (api.down_since ? badge("bad", `API ${condition}`) : badge("learnt", condition));
}

function apiNotice(api, now) {
  const probe = unix(api.next_probe) > now ? ["next probe in ", until(api.next_probe, now)] : "a probe is due";
  const state = api.condition && [capitalised(api.condition),
    api.down_since && [" for ", since(api.down_since, now), ", ", probe], "."];
  return el(`p.notice.api.${api.down_since ? "down" : state ? "slowed" : "quiet"}`,
    api.type ? el("span", "Type ", named(api.type)) : api.all_keys ? el("span.name", "All keys") : api.key !== "" && named(api.key),
    state && el("strong", state),
    api.said_at && el("span", el("span.note", "Last error, ", ago(api.said_at, now), ": "), quoted(api.said)));
}

function apiNotices(limit, apis, now) {
  const own = apis.filter((api) => api.limit === limit.name);
  return el("div.notices", shortList(`apis:${limit.name}`, own, 3, (api) => apiNotice(api, now)),
    own.length > 0 && cutNote(apis.filter((api) => api.down_since || api.learnt_rate > 0), "keys that are held or paced"));
}

// tierBadge warns of a tier that the limit lacks, since the key then has the limit's own values.
function tierBadge(name, { tiers = [] }) {
  return tiers.some((tier) => tier.name === name) ? el("span.badge.tier", named(name)) : el("span.badge.tier.unknown", "unknown tier ", named(name));
}

function keyRow(key, limit, apis, now) {
  return el("tr",
    el("td.key", el("div", key.key === "" ? el("span.note", "no key") : named(key.key),
      key.tier && tierBadge(key.tier, limit),
      key.weight > 0 && key.weight !== 1 && badge("quiet", `weight ${key.weight}`),
      key.live && badge("info", "live change"),
      key.pause && badge("bad", [pauseCause(key.pause), ", ", pauseEnd(key.pause, now)]),
      apiBadge(key.api, apis),
      key.key !== "" && manageButton({ limit: limit.name, key: key.key }))),
    el("td.use", el("div",
      key.rates.map((rate) => meter(rate.used, rate.capacity, rate.window === "bucket" ? `burst ${number(rate.capacity)} at ${rate.rate}` : rate.rate, rate.reserved)),
      key.concurrency > 0 && meter(key.running, key.concurrency, `${number(key.concurrency)} at once`, key.reserved)),
    // The limit's own note stands once, above the table.
    key.forecast_note !== limit.forecast_note && forecastNote(key.expected_drain, key)),
    el("td.num", key.waiting ? number(key.waiting) : NONE, key.urgent > 0 && el("div.urgent", urgentText(key))),
    el("td.num", since(key.waiting_since, now)),
    isObserved(limit) ? el("td.num.observed", key.would_hold ? number(key.would_hold) : NONE)
      : el("td.num.drain", key.waiting > 0 ? forecast(key.expected_drain, key, now) : NONE));
}

// keyCountText says how many keys the table has, out of how many. full tells that it has all the rows asked for.
function keyCountText(limit, shown, more, full, search) {
  if (!search) return more && `The busiest ${number(shown)} of at least ${number(Math.max(limit.key_count, limit.keys.length))} active keys.`;
  if (more && full) return `The first ${number(shown)} matches. There are more.`;
  if (more) return `${plural(shown, "key")} found, but there were too many to search them all. A key's exact name always finds it.`;
  return shown > 0 ? `${plural(shown, "key")} found.` : ["No active key contains “", named(search), "”."];
}

function keyTable(limit, apis, { search, keys: asked }, now) {
  if (!limit.mode) return el("p.foot", "This process's config does not declare the limit.");
  const id = `keys:${limit.name}`;
  const length = Math.min(keysWanted(limit), asked);
  const keys = limit.keys.slice(0, length);
  const more = limit.keys.length > keys.length || (search ? limit.more_matches : limit.key_count > keys.length);
  const full = keys.length === length;
  const longer = KEY_STEPS.find((step) => step > length);
  const head = el("tr", el("th.key", "Key"), el("th.use", "Use"), el("th.num", "Waiting"), el("th.num", "Oldest"),
    el("th.num", isObserved(limit) ? "Would hold" : "Drains in"));
  return [
    keys.length > 0 && el("table", el("thead", head), el("tbody", keys.map((key) => keyRow(key, limit, apis, now)))),
    el("p.foot.keys", el("span", keyCountText(limit, keys.length, more, full, search),
      more && full && !longer && (search ? " Type more of the key to find it." : " Search to find another.")),
    more && full && longer && lengthButton(id, longer, "Show more"),
    keys.length > KEY_STEPS[0] && lengthButton(id, 0, "Show fewer"),
    // A key whose tasks have all failed is not active, so only its name leads to it.
    search && !keys.some(({ key }) => key === search) && manageButton({ limit: limit.name, key: search }, `Manage “${exact(search)}”`)),
  ];
}

function stateOf(limit, { pauses, apis }, series, now) {
  if (isObserved(limit)) return badge("observed", "Not enforced");
  const whole = pauses.find((pause) => pause.limit === limit.name && !pause.key);
  if (whole) return badge("bad", ["Paused, ", pauseEnd(whole, now)]);
  const outage = outageOf(limit, apis);
  if (outage) return badge("bad", `Held: API ${outage.condition}`);
  if (limit.waiting > 0) return badge("warn", "Tasks waiting");
  return series.rate.slice(-10).some((cost) => cost > 0) ? badge("good", "Flowing") : badge("quiet", "Idle");
}

function ceilingText(plot) {
  if (!plot.ceiling) return "";
  const keys = plot.keys > 1 ? ` over ${plural(plot.keys, "key")}` : "";
  return el("span.legend", `${plot.even ? "even pace" : "ceiling"} ${number(plot.ceiling)}${per(plot.window)}${keys}`);
}

function limitCard(limit, plot, series, status, query, now) {
  const rate = `${number(series.rate.at(-1))}${per(plot.window)}`;
  return fill(el("section.card.limit"), { "data-name": limit.name }, [
    el("header", el("h2", named(limit.name)), stateOf(limit, status, series, now),
      limit.reserve > 0 && badge("reserve", `${percent(limit.reserve)} reserved for urgent work`),
      limit.mode && manageButton({ limit: limit.name })),
    observedNotice(limit, now),
    apiNotices(limit, status.apis, now),
    el("div.plots",
      el("figure",
        el("figcaption", el("span.label", "Rate"), el("strong.rate", rate),
          plot.learnt > 0 && el("span.legend.learnt", `learnt ${number(plot.learnt)}${per(plot.window)}`), ceilingText(plot)),
        chart("rate", `Rate over time, now ${rate}`, series.rate, series)),
      el("figure",
        el("figcaption", el("span.label", "Waiting"), el("strong.backlog", number(limit.waiting)),
          limit.waiting > 0 && el("span.note", limit.urgent > 0 && [el("span.urgent", urgentText(limit)), " · "],
            "oldest ", since(limit.waiting_since, now),
            " · ", el("span.drain", limit.expected_drain ? "drains in " : "drain time ", forecast(limit.expected_drain, limit, now)))),
        chart("backlog", `Backlog over time, now ${number(limit.waiting)}`, series.waiting, { down: series.down }))),
    forecastNote(limit.expected_drain, limit),
    tierList(limit),
    keyTable(limit, status.apis, query, now)]);
}
