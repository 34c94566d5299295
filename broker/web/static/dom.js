// Build elements, and bring the page up to date with them. Strings become text nodes, so none is read as markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

// The second argument is either the element's classes or all of its attributes.
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (value) made.setAttribute(name, value);
  }
  made.append(...present(children));
  return made;
}

// Only what differs is changed, so the focus, the scroll positions and an open menu outlast a refresh.
export function draw(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (!keys.has(keyOf(old))) old.remove();
  wanted.forEach((fresh, at) => {
    const old = [...parent.childNodes].slice(at).find((each) => keyOf(each) === keyOf(fresh));
    if (old) update(old, fresh);
    const next = parent.childNodes[at] ?? null;
    if (old !== next) parent.insertBefore(old ?? fresh, next);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old instanceof Text) {
    old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    // The page's policy forbids the style attribute, but not the style object.
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  draw(old, ...fresh.childNodes);
}
