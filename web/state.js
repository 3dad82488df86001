/* What is being looked at. It is kept in the URL's fragment, so that a link shows the same. */
import { button, el } from "./dom.js";

let settings = new URLSearchParams(location.hash.slice(1));
/** @type {{keys: string[], element: HTMLElement, draw: () => void}[]} */
let watchers = [];
let saving = 0;

/** @param {string} key */
export function setting(key) {
  return settings.get(key) || "";
}

/**
 * A setting that has to be one of `allowed`.
 * @template {string} T
 * @param {string} key
 * @param {readonly T[]} allowed
 * @param {T} [fallback]
 */
export function choice(key, allowed, fallback = allowed[0]) {
  return allowed.find((value) => value === setting(key)) || fallback;
}

/**
 * A setting that has to be an index below `count`.
 * @param {string} key
 * @param {number} count
 * @param {number} [fallback]
 */
export function chosenIndex(key, count, fallback = 0) {
  return /^\d+$/.test(setting(key)) && Number(setting(key)) < count
    ? Number(setting(key))
    : fallback;
}

function save() {
  try {
    history.replaceState(null, "", `${location.href.split("#")[0]}#${settings}`);
  } catch (refused) {
    // A notebook's frame has no URL of its own.
  }
}

/** @param {(keys: string[]) => boolean} matters */
function notify(matters) {
  for (const watcher of [...watchers])
    if (watcher.element.isConnected && matters(watcher.keys)) watcher.draw();
  watchers = watchers.filter((watcher) => watcher.element.isConnected);
}

/** @param {Record<string, string>} changes "" takes a setting away */
export function change(changes) {
  const keys = Object.keys(changes).filter((key) => changes[key] !== setting(key));
  for (const key of keys)
    if (changes[key]) settings.set(key, changes[key]);
    else settings.delete(key);
  clearTimeout(saving);
  saving = setTimeout(save, 100); // browsers limit how often
  notify((watched) => watched.some((key) => keys.includes(key)));
}

/**
 * Draw now, and whenever one of `keys` changes while `element` is on the page.
 * @template {HTMLElement} T
 * @param {T} element
 * @param {string[]} keys
 * @param {() => void} draw
 */
export function watch(element, keys, draw) {
  watchers.push({ keys, element, draw });
  draw();
  return element;
}

export function followFragment() {
  addEventListener("hashchange", () => {
    clearTimeout(saving);
    settings = new URLSearchParams(location.hash.slice(1));
    notify(() => true);
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
    notify((keys) => keys.includes("theme")),
  );
}

/** @param {number} index */
export function showView(index) {
  change({ view: index ? String(index) : "", at: "", root: "" });
}

/**
 * Buttons of which one is pressed.
 * @param {string} label
 * @param {string} key
 * @param {Record<string, string>} titles by value
 * @param {string} [fallback]
 */
export function switcher(label, key, titles, fallback) {
  const values = Object.keys(titles);
  const buttons = values.map((value) => button("", titles[value], () => change({ [key]: value })));
  return watch(
    el("div", { class: "switcher", role: "group", "aria-label": label }, buttons),
    [key],
    () => {
      const chosen = choice(key, values, fallback);
      buttons.forEach((each, i) => each.setAttribute("aria-pressed", String(values[i] === chosen)));
    },
  );
}

/**
 * @param {string} label
 * @param {string} key
 * @param {[value: string, title: string][]} options
 * @param {string} [fallback]
 * @param {(value: string) => void} [choose]
 */
export function menu(label, key, options, fallback, choose = (value) => change({ [key]: value })) {
  const values = options.map(([value]) => value);
  const select = el(
    "select",
    { "aria-label": label },
    options.map(([value, title]) => el("option", { value }, title)),
  );
  select.addEventListener("change", () => choose(select.value));
  return watch(select, [key], () => (select.value = choice(key, values, fallback)));
}

/**
 * @param {string} label
 * @param {string} key
 */
export function searchBox(label, key) {
  const input = el("input", { type: "search", placeholder: label, "aria-label": label });
  input.addEventListener("input", () => change({ [key]: input.value }));
  return watch(input, [key], () => {
    if (input.value !== setting(key)) input.value = setting(key);
  });
}
