const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const dateFormat = (parts) => new Intl.DateTimeFormat("en", { hourCycle: "h23", ...parts });
const timeOfDay = dateFormat({ timeStyle: "medium" });
const timeWithZone = dateFormat({ timeStyle: "long" });
const dateThisYear = dateFormat({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const dateWithYear = dateFormat({ year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const DAY = 86400;
const NONE = "–";

const number = (n) => (n >= 1e7 ? compact : n < 100 ? rounded : plain).format(n);
const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => `${rounded.format(100 * share)}%`;
const unix = (stamp) => Date.parse(stamp) / 1000;

function duration(seconds) {
  const s = Math.max(0, Math.round(seconds));
  for (const [size, unit, part, partUnit] of [[DAY, "d", 3600, "h"], [3600, "h", 60, "m"], [60, "m", 1, "s"]]) {
    const rest = Math.floor((s % size) / part);
    if (s >= size) return `${Math.floor(s / size)}${unit}${rest ? ` ${rest}${partUnit}` : ""}`;
  }
  return `${s}s`;
}

// clockTime is in the reader's time zone, with the date unless that is today's.
function clockTime(stamp, now) {
  const [then, today] = [new Date(stamp), new Date(now * 1000)];
  if (then.toDateString() === today.toDateString()) return timeOfDay.format(then);
  return (then.getFullYear() === today.getFullYear() ? dateThisYear : dateWithYear).format(then);
}

// relative words the seconds between now and a time, and adds the date of one that is a day or more away.
function relative(stamp, now, seconds, phrase) {
  return fill(el("time"), { datetime: stamp, title: clockTime(stamp, now) },
    [phrase(duration(seconds)), seconds >= DAY && el("span.date", ` (${clockTime(stamp, now)})`)]);
}

const since = (stamp, now, phrase = String) => (stamp ? relative(stamp, now, now - unix(stamp), phrase) : NONE);
const until = (stamp, now, phrase = String) => (stamp ? relative(stamp, now, unix(stamp) - now, phrase) : NONE);
const ago = (stamp, now) => since(stamp, now, (time) => `${time} ago`);

// forecast words a time that the server expects. The page never works one out.
function forecast(stamp, { at_least }, now, phrase = String) {
  return stamp ? until(stamp, now, (time) => phrase(at_least ? `at least ${time}` : time)) : "unknown";
}

const capitalised = (text) => text.replace(/^./, (first) => first.toUpperCase());

// forecastNote says why a time is missing or a lower bound, or which tasks it leaves out.
function forecastNote(stamp, { at_least, forecast_note }) {
  const lead = !stamp ? "No forecast: " : at_least ? "May take longer: " : "";
  return forecast_note && el("p.note.why", capitalised(lead + visible(forecast_note)));
}

const per = (seconds) => (seconds === 1 ? "/s" : seconds === 60 ? "/min" : `/${seconds}s`);

// visible spells out characters that cannot be seen, or that would hide or reorder the text around them.
const visible = (text) => text.replace(/(?! )[\p{Cc}\p{Cf}\p{Z}]/gu, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);

// exact quotes a name that could be taken for another, such as one that ends in a space.
function exact(name) {
  const escaped = visible(name.replace(/["\\]/g, "\\$&"));
  return escaped === name && name === name.trim() ? name : `"${escaped}"`;
}

// named shows a user's name for something, and quoted an API's or a handler's words. Both wrap, and are never cut.
const named = (text) => el("bdi.name", exact(text));
const names = (texts) => texts.map((text, i) => [i > 0 && ", ", named(text)]);
const quoted = (text) => el("bdi.words", visible(text));

// sentence shows one of the server's, in which commands stand between backticks.
const sentence = (text) => text.split("`").map((part, i) => (i % 2 ? el("code", part) : part));
