// Makes elements, and brings the document in line with them. Users' text only ever becomes text nodes.

const isAttributes = (value) => value?.constructor === Object;

function fill(element, children) {
  for (const [key, value] of Object.entries(isAttributes(children[0]) ? children.shift() : {})) {
    // The page's policy forbids a `style` attribute, and allows the same through the object model.
    if (key === "style") element.style.cssText = value;
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

/** `make("td.name", {title}, ...)` is a `td` of class `name`. Children that are false or null are left out. */
export function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  return fill(element, children);
}

/**
 * Gives `parent` these children, and keeps each node that it already has for one of them: the one with the same
 * `data-key`, or else of the same tag and rank. So a refresh disturbs no focus, selection or scroll position.
 */
export function update(parent, ...children) {
  patchChildren(parent, fill(document.createElement("div"), children));
}

function byKey(parent) {
  const seen = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const key = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    seen.set(key, (seen.get(key) ?? 0) + 1);
    return [`${seen.get(key)} ${key}`, node];
  }));
}

function patchChildren(parent, model) {
  const old = byKey(parent);
  const wanted = [...byKey(model)].map(([key, node]) => (old.has(key) ? patch(old.get(key), node) : node));
  const kept = new Set(wanted);
  for (const node of old.values()) if (!kept.has(node)) node.remove();
  // A node that is moved loses its focus and selection, so the others are moved around that one.
  const holder = (inner) => wanted.find((node) => node.parentNode === parent && node.contains(inner));
  const fixed = holder(document.activeElement) ?? holder(getSelection().anchorNode);
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || node === fixed) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return node;
  }
  if (!node.isEqualNode(model)) {
    for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
      const value = model.getAttribute(name);
      // Whether a `details` is open is the user's choice.
      if (name === "open" || value === node.getAttribute(name)) continue;
      if (name === "style") node.style.cssText = model.style.cssText;
      else if (value === null) node.removeAttribute(name);
      else node.setAttribute(name, value);
    }
    patchChildren(node, model);
  }
  return node;
}
