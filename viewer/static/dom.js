// Builds elements. A string always becomes a text node, so recorded text cannot become markup.

export function h(tag, attributes = {}, ...children) {
  return built(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return built(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Returns an empty element for each of some names, for a page to `fill` again and again. */
export function slotsFor(names) {
  return Object.fromEntries(names.split(" ").map((name) => [name, h("div")]));
}

/** Gives an element these children. Those that are the same stay, and so does the focus. */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const wanted = nodes(children);
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  if (focused && !focused.isConnected) refocus(focused);
}

/** Moves the focus to what has taken an element's place. Returns false if nothing has. */
export function refocus(old) {
  const href = old.getAttribute("href");
  const byHref = () =>
    [...document.querySelectorAll("main a")].find((a) => a.getAttribute("href") === href);
  const twin = old.id ? document.getElementById(old.id) : href && byHref();
  twin?.focus({ preventScroll: true });
  return Boolean(twin);
}

function built(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}
