// Builds elements from text, and brings a panel up to date without disturbing a click or the focus in it.

/** @typedef {Node | string | number | false | null | undefined} Child */

/**
 * @param {string} tag With any classes after dots, as in `span.tag.warm`.
 * @param {Record<string, string>} attributes Those that start with `--` are style properties.
 * @param {...Child} children
 */
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("--")) element.style.setProperty(key, value);
    else element.setAttribute(key, value);
  }
  element.append(...nodes(children));
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** Makes the children of `parent` look like `children`. @param {Node} parent @param {Child[]} children */
export function patch(parent, children) {
  const wanted = nodes(children);
  wanted.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.appendChild(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof HTMLElement && node instanceof HTMLElement) patchElement(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {HTMLElement} old @param {HTMLElement} element */
function patchElement(old, element) {
  if (old.isEqualNode(element)) return;
  // A button that is being pressed must not come to mean another worker.
  if (old.dataset.id !== element.dataset.id) return old.replaceWith(element);
  for (const name of old.getAttributeNames()) if (!element.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of element.attributes) {
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  patch(old, [...element.childNodes]);
}

/** @param {Child[]} children @returns {Node[]} */
function nodes(children) {
  const shown = children.filter((child) => child !== false && child !== null && child !== undefined);
  return shown.map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/** @param {number} number @param {string} one @param {string} [many] */
export function count(number, one, many = `${one}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
}

/** @param {number} unixMs */
export function clockTime(unixMs) {
  return new Date(unixMs).toLocaleTimeString("en-GB");
}
