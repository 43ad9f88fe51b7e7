// Nodes are built from text only, so nothing a user named can become markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

// el("td.num.dim", ...children)
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes.length ? { class: classes.join(" ") } : {}, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Two nodes of one kind stand for the same thing in two drawings.
const kindOf = (node) => [node.nodeName, node.getAttribute?.("class"), node.dataset?.name].join();

// patch makes a node's children like fresh ones. It keeps those that are still wanted and never moves
// them, so that selected text stays selected and a button keeps the focus when others come and go.
function patch(parent, fresh) {
  const old = [...parent.childNodes];
  for (const next of fresh) {
    const kind = kindOf(next);
    const at = old.findIndex((node) => kindOf(node) === kind);
    if (at < 0) {
      parent.insertBefore(next, old[0] ?? null);
      continue;
    }
    old.splice(0, at).forEach((gone) => gone.remove());
    const node = old.shift();
    if (node.isEqualNode(next)) continue;
    if (node.nodeType === Node.ELEMENT_NODE) patchElement(node, next);
    else node.data = next.data;
  }
  old.forEach((gone) => gone.remove());
}

function patchElement(node, next) {
  for (const name of node.getAttributeNames()) if (!next.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of next.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patch(node, [...next.childNodes]);
}

const byId = (id) => document.getElementById(id);
const setText = (id, text) => patch(byId(id), [new Text(text)]);
