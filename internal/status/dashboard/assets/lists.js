const badge = (tone, text) => el(`span.badge.${tone}`, text);
const sumOf = (items, field) => items.reduce((total, item) => total + item[field], 0);

// lengths holds how many rows the reader has asked for, by the list's ID.
const lengths = new Map();

// lengthButton sets the length of a list. A length of 0 is the list's usual one.
function lengthButton(id, length, text) {
  return fill(el("button.more"), { type: "button", "data-list": id, "data-length": length }, [text]);
}

// shortList gives the first few items, and a button for the rest.
function shortList(id, items, few, view) {
  const open = lengths.get(id) > 0;
  return [
    el("ul", items.slice(0, open ? Infinity : few).map((item) => el("li", view(item)))),
    items.length > few && (open ? lengthButton(id, 0, "Show fewer") : lengthButton(id, Infinity, `Show all ${number(items.length)}`)),
  ];
}

// The server lists at most this many troubled keys, and held task types.
const SERVER_LIST = 100;
const cutNote = (items, what) => items.length >= SERVER_LIST && el("p.foot", `Only the first ${SERVER_LIST} ${what} are listed.`);
