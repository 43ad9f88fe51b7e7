// wait gives the ms from one reading to the next. The server reads Redis less often if that is slow.
const wait = () => (document.hidden ? 5000 : 1000);

const timelines = new Map();
let latest; // the reading on show: its data, the query that it answers, and whether it is the process's last
let timer;
let request = new AbortController();

function draw() {
  const { data: { plots, words }, query } = latest;
  const status = { ...latest.data.status, apis: words.apis };
  const now = unix(status.now);
  const span = spanOf(Object.values(plots));
  const cards = status.limits.map((limit) => {
    const plot = plots[limit.name];
    if (!timelines.has(limit.name)) timelines.set(limit.name, new Timeline());
    const timeline = timelines.get(limit.name);
    timeline.note(Math.floor(now), plot, limit.waiting, Boolean(outageOf(limit, status.apis)));
    return limitCard(limit, plot, timeline.series(plot, limit.waiting, span), status, query, now);
  });
  const focused = !dialog.open && document.activeElement?.dataset.scope;
  patch(byId("view"), [
    summary(status, words, now),
    el("div.limits", warnings(status, words),
      cards.length ? cards : el("p.card.empty", "No limits are declared.")),
    el("aside", panels(status, words, now)),
  ]);
  if (focused && document.activeElement.dataset.scope !== focused) focusScope(focused);
  setText("clock", `${timeWithZone.format(new Date(status.now))} · ${words.clock_keeper}`);
}

// setLink says whether the figures are live, and takes the colour out of those that may be out of date.
function setLink(trouble) {
  const from = latest && clockTime(latest.data.status.now, Date.now() / 1000);
  const [tone, link, alert] = latest?.final ? ["quiet", "Ended", `The command has ended. These are its last figures, from ${from}.`]
    : trouble ? ["bad", "Not live", `${trouble}${latest ? ` These figures are from ${from}.` : ""} Trying again.`]
    : ["good", "Live", ""];
  setText("link", link);
  setText("alert", alert);
  byId("link").className = `badge ${tone}`;
  byId("alert").className = tone;
  byId("alert").hidden = !alert;
  byId("view").classList.toggle("stale", tone === "bad");
}

function setSearchError(text) {
  setText("search-error", text);
  byId("search").setAttribute("aria-invalid", Boolean(text));
}

// pageURL keeps the page's own query, which a proxy may need, and leaves out a user and password, which fetch refuses.
const pageURL = () => new URL(location.origin + location.pathname + location.search);

function dataURL(query) {
  const url = pageURL();
  for (const [name, value] of Object.entries({ data: "", ...query, next: wait() })) url.searchParams.set(name, value);
  return url;
}

async function read(query, signal) {
  const unreachable = { trouble: "The process that serves this page does not answer." };
  try {
    const response = await fetch(dataURL(query), { redirect: "manual", signal: AbortSignal.any([signal, AbortSignal.timeout(10000)]) });
    if (response.ok) return { data: await response.json(), query, final: response.headers.has("Sluice-Final") };
    if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) return { trouble: "A proxy refuses this page's requests. Reload it to sign in." };
    // Anything but plain text is a proxy's error page.
    if (!response.headers.get("Content-Type")?.startsWith("text/plain")) return unreachable;
    return { trouble: (await response.text()).trim(), refused: response.status < 500 };
  } catch {
    return unreachable;
  }
}

// readSearched falls back on the plain page if the search is refused, so that the page stays live.
async function readSearched(signal) {
  const field = byId("search");
  const search = field.value.trim().toWellFormed();
  const keys = Math.max(KEY_STEPS[0], ...(latest?.data.status.limits.map(keysWanted) ?? []));
  const tooLong = new TextEncoder().encode(search).length > Number(field.dataset.maxBytes);
  const reading = tooLong ? { refused: true, trouble: `Too long: a key has at most ${field.dataset.maxBytes} bytes.` } : await read({ search, keys }, signal);
  return reading.refused && search ? { ...(await read({ search: "", keys }, signal)), searchError: reading.trouble } : reading;
}

async function poll() {
  const { signal } = request;
  const began = performance.now();
  const reading = await readSearched(signal);
  if (signal.aborted) return;
  timer = setTimeout(poll, wait() - (performance.now() - began));
  setSearchError(reading.searchError ?? "");
  if (reading.data) {
    latest = reading;
    draw();
  }
  setLink(reading.trouble);
  showLimit();
}

function pollSoon() {
  request.abort();
  request = new AbortController();
  clearTimeout(timer);
  timer = setTimeout(poll, 200);
}

byId("view").addEventListener("click", ({ target }) => {
  const { list, length } = target.dataset;
  if (!list) return;
  lengths.set(list, Number(length));
  draw();
  if (list.startsWith("keys:")) pollSoon();
});
byId("search").addEventListener("input", pollSoon);
document.addEventListener("visibilitychange", pollSoon);
poll();
