/* Making elements. Text only ever becomes a text node, so no name can become markup. */

/** @typedef {Node | string | null | undefined | false | 0} Child */

const UNSEEN = /[^\P{Cc}\t\n]|\p{Cs}|[\u202a-\u202e\u2066-\u2069]/gu;

/**
 * Controls, stray bytes and changes of writing direction, as escapes.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(UNSEEN, (character) => {
    const code = character.charCodeAt(0);
    const isByte = code < 0x100 || (code >= 0xdc80 && code <= 0xdcff);
    return isByte ? `\\x${(code & 0xff).toString(16).padStart(2, "0")}` : `\\u${code.toString(16)}`;
  });
}

/**
 * Replace an element's children, passing over those that are nothing.
 * @template {HTMLElement} T
 * @param {T} parent
 * @param {(Child | Child[])[]} children
 */
export function fill(parent, ...children) {
  parent.textContent = "";
  for (const child of children.flat())
    if (child) parent.append(typeof child === "string" ? visible(child) : child);
  return parent;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string | Record<string, string>} attributes or only its classes
 * @param {(Child | Child[])[]} children
 */
export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(all))
    if (value) element.setAttribute(name, visible(value));
  return fill(element, ...children);
}

/**
 * @param {string | Record<string, string>} attributes
 * @param {Child | Child[]} content
 * @param {() => void} action
 */
export function button(attributes, content, action) {
  const element = el("button", attributes, content);
  element.addEventListener("click", action);
  return element;
}

/**
 * A sentence in which `this` is code.
 * @param {string} text
 */
export function prose(text) {
  const parts = text.split("`");
  return parts.length % 2 ? parts.map((part, i) => (i % 2 ? el("code", "", part) : part)) : [text];
}

/**
 * @param {string} colour the name of a variable in page.css
 * @param {string} [shape]
 */
export function swatch(colour, shape = "") {
  return el("i", { class: `swatch ${shape}`, style: `--colour: var(--${colour})` });
}

/**
 * @param {number} share from 0 to 1
 * @param {string} [colour]
 */
export function meter(share, colour = "blue") {
  const style = `--colour: var(--${colour}); --share: ${Math.min(share || 0, 1) * 100}%`;
  return el("i", { class: "meter", style });
}

/**
 * @param {string} id
 * @param {string} title
 * @param {Child[]} controls
 * @param {(Child | Child[])[]} body
 */
export function panel(id, title, controls, ...body) {
  const head = el("header", "", el("h2", "", title), el("div", "controls", controls));
  return el("section", { id, class: "panel", "aria-label": title, tabindex: "-1" }, head, ...body);
}
