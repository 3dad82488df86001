/* The page's data, as types.d.ts describes it. */

const PARTS = JSON.parse(String(document.querySelectorAll("#data")[0].textContent));

/** @type {Run} */
export const RUN = PARTS[0];
/** @type {View[]} */
export const VIEWS = PARTS.slice(1).map((/** @type {{view: View}} */ part) => part.view);
/** @type {Frame[]} */
const FRAMES = PARTS.flatMap((/** @type {{frames: Frame[]}} */ part) => part.frames);

/** In the order of their numbers. `layer` is their order in a stack. */
export const CATEGORIES = [
  { name: "weight", title: "weights", colour: "blue", layer: 0 },
  { name: "gradient", title: "gradients", colour: "orange", layer: 4 },
  { name: "optimizer_state", title: "optimizer state", colour: "green", layer: 2 },
  { name: "mapped_file", title: "mapped files", colour: "yellow", layer: 1 },
  { name: "activation", title: "activations", colour: "sky", layer: 5 },
  { name: "other", title: "other", colour: "pink", layer: 3 },
];

/** @param {string | null | undefined} name */
export function categoryNamed(name) {
  return CATEGORIES.find((category) => category.name === name) || CATEGORIES[5];
}

/** @param {number} number */
export function frameOf(number) {
  return FRAMES[number];
}

/**
 * @param {Series} series
 * @param {number} count
 */
export function unpack(series, count) {
  const values = new Float64Array(count);
  for (let i = 0, at = 0; i < series.length; i += 2) values[(at += series[i])] = series[i + 1];
  for (let i = 1; i < count; i++) values[i] += values[i - 1];
  return values;
}

/** @param {Float64Array | number[]} values */
export function highestOf(values) {
  let most = 0;
  for (const value of values) most = Math.max(most, value);
  return most;
}

/**
 * The last index whose value is no more than `wanted`, or 0.
 * @param {Float64Array} rising
 * @param {number} wanted
 */
export function indexAt(rising, wanted) {
  let low = 0;
  for (let high = rising.length - 1; low < high; ) {
    const middle = (low + high + 1) >> 1;
    if (rising[middle] <= wanted) low = middle;
    else high = middle - 1;
  }
  return low;
}

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}
