/* The timeline's panel: its controls, and how the pointer and the keys move about it. */
import { chart, hideTip, showTip } from "./canvas.js";
import { clamp } from "./data.js";
import { button, el, fill, panel } from "./dom.js";
import { instantDetails, instantTip } from "./instant.js";
import { drawTimeline } from "./plot.js";
import { chosenGrouping, usualGrouping } from "./stack.js";
import { change, choice, chosenIndex, setting, switcher, watch } from "./state.js";

const NARROWEST = 1e-5;
const DRAG_PIXELS = 4;
const HINT =
  "Click an instant to see what was live. Drag to zoom, Shift-drag to pan. Keys: ← → + − 0";

function zoomed() {
  const [from, to] = setting("zoom").split("-").map(Number);
  return from >= 0 && to <= 1 && to - from > NARROWEST / 2 ? { from, to } : { from: 0, to: 1 };
}

/**
 * @param {number} from
 * @param {number} width
 */
function zoomTo(from, width) {
  const span = clamp(width, NARROWEST, 1);
  const begin = clamp(from, 0, 1 - span);
  change({
    zoom: span > 0.999 ? "" : [begin, begin + span].map((share) => share.toFixed(7)).join("-"),
  });
}

/**
 * @param {number} factor
 * @param {number} pivot the share that stays where it is
 */
function zoomAbout(factor, pivot) {
  const { from, to } = zoomed();
  zoomTo(pivot - (pivot - from) * factor, (to - from) * factor);
}

/** @param {number} widths */
function panBy(widths) {
  const { from, to } = zoomed();
  zoomTo(from + widths * (to - from), to - from);
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {HTMLElement} cursor
 * @param {() => import("./plot.js").Plot} current
 */
function followPointer(canvas, cursor, current) {
  /** @type {{x: number, pans: boolean, moved: boolean} | null} */
  let drag = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    drag = { x: event.offsetX, pans: event.shiftKey, moved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const plot = current();
    const x = clamp(offsetX, plot.left, plot.right);
    if (drag) drag.moved = drag.moved || Math.abs(offsetX - drag.x) > DRAG_PIXELS;
    if (drag && drag.pans) {
      panBy((drag.x - offsetX) / (plot.right - plot.left));
      drag.x = offsetX;
      drag.moved = true;
    }
    const other = drag ? clamp(drag.x, plot.left, plot.right) : x;
    cursor.hidden = false;
    cursor.style.cssText = `left: ${Math.min(x, other)}px; width: ${Math.abs(x - other)}px; top: ${plot.top}px; height: ${plot.bottom - plot.top}px`;
    const near = (/** @type {number} */ column) =>
      Math.abs(plot.xOfColumn(column) - x) < DRAG_PIXELS;
    if (drag) hideTip();
    else
      showTip(
        canvas,
        offsetX,
        offsetY,
        instantTip(plot.data, plot.grouping, plot.columnAt(x), near),
      );
  });
  canvas.addEventListener("pointerup", ({ offsetX }) => {
    const plot = current();
    if (drag && !drag.moved) {
      change({ at: String(plot.columnAt(offsetX)) });
    } else if (drag && !drag.pans) {
      const [a, b] = [plot.shareAt(drag.x), plot.shareAt(offsetX)];
      if (a !== b) zoomTo(Math.min(a, b), Math.abs(a - b));
    }
    drag = null;
    cursor.hidden = true;
  });
  canvas.addEventListener("pointercancel", () => (drag = null));
  canvas.addEventListener("pointerleave", () => (cursor.hidden = true));
  canvas.addEventListener("dblclick", () => zoomTo(0, 1));
  // The wheel scrolls the page, unless the reader has shown that the chart is meant.
  canvas.addEventListener(
    "wheel",
    (event) => {
      const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      const meant = sideways || event.ctrlKey || event.metaKey || document.activeElement === canvas;
      if (!meant || (!setting("zoom") && !event.ctrlKey && (sideways || event.deltaY > 0))) return;
      event.preventDefault();
      if (sideways) panBy(event.deltaX / canvas.clientWidth);
      else
        zoomAbout(Math.exp(clamp(event.deltaY / 250, -0.5, 0.5)), current().shareAt(event.offsetX));
    },
    { passive: false },
  );
}

/**
 * The chosen instant if it shows, else the middle.
 * @param {import("./plot.js").Plot} plot
 */
function pivotOf(plot) {
  const x = plot.xOfColumn(plot.chosen);
  return plot.shareAt(plot.chosen >= 0 && x ? x : (plot.left + plot.right) / 2);
}

/**
 * @param {KeyboardEvent} event
 * @param {import("./plot.js").Plot} plot
 */
function pressKey(event, plot) {
  const { data } = plot;
  const choose = (/** @type {number} */ wanted) => {
    const column = clamp(wanted, 0, data.high.length - 1);
    const width = plot.to - plot.from;
    if (!plot.xOfColumn(column)) zoomTo(data[plot.axis].starts[column] - width / 2, width);
    change({ at: String(column) });
  };
  const stride = Math.ceil((plot.picks[plot.picks.length - 1] - plot.picks[0] + 1) / 200);
  const move = (/** @type {number} */ way) =>
    event.shiftKey
      ? panBy(way / 5)
      : choose((plot.chosen < 0 ? data.peak : plot.chosen) + way * stride);
  /** @type {Record<string, () => void>} */
  const actions = {
    ArrowLeft: () => move(-1),
    ArrowRight: () => move(1),
    Home: () => choose(0),
    End: () => choose(Infinity),
    "+": () => zoomAbout(0.5, pivotOf(plot)),
    "=": () => zoomAbout(0.5, pivotOf(plot)),
    "-": () => zoomAbout(2, pivotOf(plot)),
    0: () => zoomTo(0, 1),
    Escape: () => change({ at: "" }),
  };
  if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  actions[event.key]();
}

function panSlider() {
  const slider = el("input", { type: "range", "aria-label": "Pan", min: "0", max: "1000" });
  const span = () => zoomed().to - zoomed().from;
  slider.addEventListener("input", () =>
    zoomTo((slider.valueAsNumber / 1000) * (1 - span()), span()),
  );
  return watch(slider, ["zoom"], () => {
    slider.hidden = span() === 1;
    slider.value = String((zoomed().from / (1 - span())) * 1000);
  });
}

/** @param {import("./stack.js").Unpacked} data */
export function timelinePanel(data) {
  const { view } = data;
  const grouping = () => chosenGrouping(view);
  /** @type {import("./plot.js").Plot} */
  let plot;
  const { canvas } = chart(
    `Live memory through the run. ${HINT}`,
    ["by", "axis", "zoom", "at"],
    (surface) => {
      const axis = choice("axis", ["order", "time"]);
      plot = drawTimeline(surface, {
        data,
        grouping: grouping(),
        axis,
        ...zoomed(),
        chosen: chosenIndex("at", data.high.length, -1),
      });
    },
  );
  const cursor = el("i", "cursor");
  cursor.hidden = true;
  followPointer(canvas, cursor, () => plot);
  canvas.addEventListener("keydown", (event) => pressKey(event, plot));

  const details = el("div", { id: "instant", "aria-live": "polite", tabindex: "0" });
  watch(details, ["by", "at"], () => {
    const column = chosenIndex("at", data.high.length, data.peak);
    const back =
      column !== data.peak && button("link", "Back to the peak", () => change({ at: "" }));
    fill(details, back, instantDetails(data, grouping(), column));
  });
  const controls = [
    switcher(
      "Stack by",
      "by",
      { category: "Category", owner: "Owner", module: "Module", line: "Line" },
      usualGrouping(view),
    ),
    switcher("Axis", "axis", { order: view.steps ? "Steps" : "Events", time: "Time" }),
    el(
      "div",
      "switcher",
      button({ "aria-label": "Zoom in" }, "+", () => zoomAbout(0.5, pivotOf(plot))),
      button({ "aria-label": "Zoom out" }, "−", () => zoomAbout(2, pivotOf(plot))),
      button("", "Reset", () => change({ zoom: "", at: "" })),
    ),
  ];
  const figure = el(
    "div",
    "",
    el("div", "boxes", canvas, cursor),
    el("div", "hint", HINT, panSlider()),
  );
  return panel(
    "timeline",
    `Live memory on ${view.name}`,
    controls,
    el("div", "split", figure, details),
  );
}
