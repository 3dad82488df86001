/* What the charts share: a canvas that follows its size and the theme, axes, and the tooltip. */
import { clamp } from "./data.js";
import { el, fill, visible } from "./dom.js";
import { showCount } from "./format.js";
import { watch } from "./state.js";

/**
 * @typedef {object} Surface
 * @property {CanvasRenderingContext2D} pen
 * @property {number} width
 * @property {number} height
 * @property {(name: string) => string} colour of a variable in page.css
 */

/**
 * @param {string} label
 * @param {string[]} keys the settings that it shows
 * @param {(surface: Surface) => void} paint
 */
export function chart(label, keys, paint) {
  const canvas = el("canvas", { tabindex: "0", role: "img", "aria-label": label });
  const repaint = () => {
    const { clientWidth: width, clientHeight: height } = canvas;
    const pen = canvas.getContext("2d");
    if (!width || !pen) return;
    const style = getComputedStyle(canvas);
    const colours = new Map();
    const colour = (/** @type {string} */ name) => {
      if (!colours.has(name)) colours.set(name, style.getPropertyValue(`--${name}`));
      return colours.get(name);
    };
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    paint({ pen, width, height, colour });
  };
  new ResizeObserver(repaint).observe(canvas);
  canvas.addEventListener("pointerleave", hideTip);
  canvas.addEventListener("blur", hideTip);
  return { canvas: watch(canvas, ["theme", ...keys], repaint), repaint };
}

/**
 * @param {Surface} surface
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {CanvasTextAlign} [align]
 * @param {string} [colour]
 */
export function write(surface, text, x, y, align = "left", colour = "soft") {
  surface.pen.textAlign = align;
  surface.pen.fillStyle = surface.colour(colour);
  surface.pen.fillText(visible(text), x, y);
}

/**
 * The first of `texts` that fits, if any does.
 * @param {Surface} surface
 * @param {string[]} texts
 * @param {number} room
 */
export function fitted({ pen }, texts, room) {
  return (room > 20 && texts.find((text) => pen.measureText(visible(text)).width <= room)) || "";
}

/**
 * @param {Surface} surface
 * @param {string} colour
 * @param {number} x
 * @param {number} y
 * @param {number} width
 * @param {number} height
 */
export function block(surface, colour, x, y, width, height) {
  surface.pen.fillStyle = surface.colour(colour);
  surface.pen.fillRect(x, y, width, height);
}

/**
 * @param {Surface} surface
 * @param {string} colour
 * @param {[number, number][]} points
 * @param {number} [width]
 * @param {number[]} [dashes]
 */
export function stroke({ pen, colour: find }, colour, points, width = 1, dashes = []) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.strokeStyle = find(colour);
  pen.lineWidth = width;
  pen.lineJoin = "round";
  pen.setLineDash(dashes);
  pen.stroke();
}

/**
 * A round number, no less than `least`.
 * @param {number} least
 */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) || 10);
}

/**
 * A round length of time, no less than `ns`.
 * @param {number} ns
 */
export function roundTime(ns) {
  const unit = ns > 1.8e12 ? 3.6e12 : ns > 3e10 ? 6e10 : 1;
  return roundStep(ns / unit) * unit;
}

/**
 * Rule and number an axis of sizes, from 0 at `bottom` to `most` at `top`.
 * @param {Surface} surface
 * @param {{left: number, right: number, top: number, bottom: number}} area
 * @param {number} most
 */
export function sizeAxis(surface, { left, right, top, bottom }, most) {
  const [unit, name] = most >= 4 << 20 ? [1 << 20, "MiB"] : most >= 4096 ? [1024, "KiB"] : [1, "B"];
  const step = roundStep(((most / unit) * 36) / Math.max(bottom - top, 36));
  const yOf = (/** @type {number} */ bytes) => bottom - (bytes / most) * (bottom - top);
  for (let value = 0; value * unit <= most; value += step) {
    const y = Math.round(yOf(value * unit));
    block(surface, "grid", left, y, right - left, 1);
    write(surface, value ? `${showCount(value)} ${name}` : "0", left - 8, y, "right");
  }
  return yOf;
}

/**
 * A few words on a plate, centred on `x` as far as the edges allow.
 * @param {Surface} surface
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {string} colour
 * @returns {[number, number]} its left and right
 */
export function flag(surface, text, x, y, colour) {
  const width = surface.pen.measureText(text).width + 14;
  const left = clamp(x - width / 2, 0, surface.width - width - 1);
  surface.pen.beginPath();
  surface.pen.roundRect(left, y - 9, width, 18, 5);
  surface.pen.fillStyle = surface.colour(colour);
  surface.pen.fill();
  write(surface, text, left + 7, y + 0.5, "left", "paper");
  return [left, left + width];
}

const TIP = /** @type {HTMLElement} */ (document.getElementById("tip"));

/**
 * @param {Element} over
 * @param {number} x within it
 * @param {number} y
 * @param {import("./dom.js").Child[]} rows
 */
export function showTip(over, x, y, rows) {
  const { left, top } = over.getBoundingClientRect();
  fill(TIP, rows).hidden = false;
  const { offsetWidth: width, offsetHeight: height } = TIP;
  const beside = left + x + 16 + width < innerWidth - 16 ? left + x + 16 : left + x - 16 - width;
  TIP.style.left = `${Math.max(beside, 4)}px`;
  TIP.style.top = `${clamp(top + y + 16, 4, innerHeight - height - 4)}px`;
}

export function hideTip() {
  TIP.hidden = true;
}

/**
 * @typedef {object} Box
 * @property {number} x
 * @property {number} y
 * @property {number} width
 * @property {number} height
 * @property {() => import("./dom.js").Child[]} describe
 */

/**
 * Draw a box, with as many of `words` as fit in it.
 * @param {Surface} surface
 * @param {string} colour
 * @param {Omit<Box, "describe">} box
 * @param {string[]} words
 */
export function tile(surface, colour, { x, y, width, height }, words) {
  block(
    surface,
    colour,
    x,
    y,
    width > 4 ? width - 1 : Math.max(width, 0.75),
    height > 3 ? height - 1 : height,
  );
  if (height < 14) return;
  const texts = words.map((_, i) => words.slice(0, words.length - i).join("  "));
  write(surface, fitted(surface, texts, width - 9), x + 5, y + height / 2, "left", `on-${colour}`);
}

/**
 * A chart of boxes, each of which tells of itself under the pointer or by the arrow keys.
 * @param {string} label
 * @param {number} pixels its height
 * @param {(surface: Surface) => Box[]} paint the earlier of two boxes wins
 */
export function boxChart(label, pixels, paint) {
  /** @type {Box[]} */
  let boxes = [];
  let current = -1;
  const outline = el("i", "outline");
  const { canvas } = chart(`${label}. The arrow keys go from block to block.`, [], (surface) => {
    boxes = paint(surface);
  });
  const point = (/** @type {number} */ index, /** @type {PointerEvent | null} */ event) => {
    const box = boxes[(current = index)];
    outline.hidden = !box;
    if (!box) return hideTip();
    const { x, y, width, height } = box;
    outline.style.cssText = `left: ${x}px; top: ${y}px; width: ${width}px; height: ${height}px`;
    return showTip(
      canvas,
      event ? event.offsetX : x,
      event ? event.offsetY : y + height,
      box.describe(),
    );
  };
  canvas.addEventListener("pointermove", (event) => {
    const { offsetX: x, offsetY: y } = event;
    const holds = (/** @type {Box} */ box) =>
      x >= box.x &&
      x <= box.x + Math.max(box.width, 1) &&
      y >= box.y &&
      y <= box.y + Math.max(box.height, 1);
    point(boxes.findIndex(holds), event);
  });
  canvas.addEventListener("keydown", (event) => {
    const move = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (move) point(clamp(current + move, 0, boxes.length - 1), null);
  });
  for (const leaving of ["pointerleave", "blur"])
    canvas.addEventListener(leaving, () => point(-1, null));
  outline.hidden = true;
  canvas.style.height = `${pixels}px`;
  return el("div", "boxes", canvas, outline);
}
