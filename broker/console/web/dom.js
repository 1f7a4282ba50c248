// Elements are built here and nowhere else. A string is only ever a text node or an attribute's value.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} Attributes */

/**
 * Makes an element. A function among the attributes listens for the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name, value);
    } else if (value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
function present(children) {
  return children.filter((child) => typeof child === "string" || child instanceof Node);
}

/**
 * Gives an element new children, touching only what differs, so that a refresh keeps the focus and the
 * selection. A node that stays keeps its listeners: those that depend on the data need a `data-key`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function update(parent, ...children) {
  const wanted = present(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) {
    if (keyOf(old) !== undefined && !keys.has(keyOf(old))) {
      old.remove();
    }
  }
  let old = parent.firstChild;
  for (const node of wanted) {
    if (old === null || old.nodeName !== node.nodeName || keyOf(old) !== keyOf(node)) {
      parent.insertBefore(node, old);
      continue;
    }
    if (old instanceof HTMLElement && node instanceof HTMLElement) {
      copyAttributes(node, old);
      update(old, ...node.childNodes);
    } else if (old.nodeValue !== node.nodeValue) {
      old.nodeValue = node.nodeValue;
    }
    old = old.nextSibling;
  }
  while (old !== null) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof HTMLElement ? node.dataset.key : undefined;
}

/**
 * @param {HTMLElement} from
 * @param {HTMLElement} to
 */
function copyAttributes(from, to) {
  for (const name of to.getAttributeNames().filter((had) => !from.hasAttribute(had))) {
    to.removeAttribute(name);
  }
  for (const { name, value } of from.attributes) {
    if (name === "style") {
      to.style.cssText = value; // the content security policy forbids the attribute
    } else if (to.getAttribute(name) !== value) {
      to.setAttribute(name, value);
    }
  }
}

/**
 * Finds an element that index.html has.
 * @template {Element} Found
 * @param {string} selector
 * @param {new () => Found} kind
 */
export function find(selector, kind) {
  const found = document.querySelector(selector);
  if (!(found instanceof kind)) {
    throw new Error(`the page has no ${selector}`);
  }
  return found;
}
