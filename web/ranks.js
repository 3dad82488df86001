/* All ranks overlaid, with the odd one pointed out. */
import { chart, flag, roundStep, roundTime, showTip, sizeAxis, stroke, write } from "./canvas.js";
import { VIEWS, clamp, highestOf, unpack } from "./data.js";
import { button, el, fill, panel, swatch } from "./dom.js";
import { capital, showCount, showSize, showTime, sized } from "./format.js";
import { chosenIndex, showView, watch } from "./state.js";

const LISTED_RANKS = 64;

/** @param {Curve} curve */
function hasView({ view }) {
  return view !== null && view < VIEWS.length;
}

/** @param {Curve} curve */
function curveColour(curve) {
  return curve.odd ? "red" : curve.view === chosenIndex("view", VIEWS.length) ? "blue" : "faint";
}

/** @param {Ranks} ranks */
function ranksChart(ranks) {
  const curves = ranks.curves.map((curve) => ({ ...curve, bytes: unpack(curve.high, curve.to) }));
  const most = Math.max(highestOf(curves.map((curve) => curve.peak_bytes)), 1) * 1.02;
  const showAt = (/** @type {number} */ value, /** @type {number} */ grain) =>
    ranks.by_step ? `step ${showCount(value)}` : showTime(value, grain);
  let area = { left: 0, right: 1, top: 0, bottom: 1 };
  const { canvas } = chart(
    "The most that each rank had live, through the run",
    ["view"],
    (surface) => {
      area = { left: 78, right: surface.width - 6, top: 26, bottom: surface.height - 24 };
      const width = Math.max(area.right - area.left, 1);
      const yOf = sizeAxis(surface, area, most);
      const xOf = (/** @type {number} */ point) =>
        area.left + ((point + 0.5) / ranks.points) * width;
      for (const colour of ["faint", "blue", "red"])
        for (const curve of curves.filter((each) => curveColour(each) === colour)) {
          /** @type {[number, number][]} */
          const points = [...curve.bytes.keys()]
            .slice(curve.from)
            .map((point) => [xOf(point), yOf(curve.bytes[point])]);
          stroke(surface, colour, points, colour === "faint" ? 1 : 2.25);
          const point = curve.bytes.lastIndexOf(highestOf(curve.bytes));
          if (curve.odd)
            flag(surface, curve.name, xOf(point), yOf(curve.bytes[point]) - 14, "alarm");
        }
      const grain = (ranks.by_step ? roundStep : roundTime)((ranks.length * 100) / width);
      for (let value = grain; value < ranks.length * 0.98; value += grain)
        write(
          surface,
          showAt(value, grain),
          area.left + ((value - 0.5) / ranks.length) * width,
          surface.height - 9,
          "center",
        );
    },
  );
  const nearest = (/** @type {MouseEvent} */ { offsetX, offsetY }) => {
    const point = clamp(
      Math.floor(((offsetX - area.left) / (area.right - area.left)) * ranks.points),
      0,
      ranks.points - 1,
    );
    const bytes = ((area.bottom - offsetY) / (area.bottom - area.top)) * most;
    const away = (/** @type {typeof curves[0]} */ curve) =>
      point >= curve.from && point < curve.to ? Math.abs(curve.bytes[point] - bytes) : Infinity;
    return {
      point,
      curve: curves.reduce((best, curve) => (away(curve) < away(best) ? curve : best)),
    };
  };
  canvas.addEventListener("pointermove", (event) => {
    const { point, curve } = nearest(event);
    const when = showAt(
      Math.ceil(((point + 1) * ranks.length) / ranks.points),
      ranks.length / ranks.points,
    );
    showTip(canvas, event.offsetX, event.offsetY, [
      el(
        "p",
        "",
        el("b", "", curve.name),
        ` · up to ${showSize(curve.bytes[point] || 0)} · ${when}`,
      ),
    ]);
  });
  canvas.addEventListener("click", (event) => {
    const { curve } = nearest(event);
    if (hasView(curve)) showView(Number(curve.view));
  });
  return canvas;
}

/** @param {Ranks} ranks */
export function ranksPanel(ranks) {
  const odd = ranks.curves.find((curve) => curve.odd);
  const total = ranks.curves.length + ranks.left_out;
  const listed = [...ranks.curves]
    .sort((a, b) => Number(!a.odd) - Number(!b.odd) || b.peak_bytes - a.peak_bytes)
    .slice(0, LISTED_RANKS);
  const rows = listed.map((curve) => {
    const key = el("span", "key");
    const name = hasView(curve)
      ? button("link", curve.name, () => showView(Number(curve.view)))
      : el("span", "", curve.name);
    watch(key, ["view"], () => fill(key, swatch(curveColour(curve), "level")));
    return el("li", "", key, name, curve.odd && el("b", "tag", "odd"), sized(curve.peak_bytes));
  });
  const side = el(
    "div",
    "",
    el(
      "h3",
      { id: "odd" },
      odd ? capital(`${odd.name} stands out: ${odd.odd}`) : "No rank stands out",
    ),
    el(
      "p",
      "faint",
      `The median peak is ${showSize(ranks.median_bytes)}.`,
      listed.length < total && ` These are the highest ${listed.length}.`,
    ),
    !ranks.curves.every(hasView) &&
      el("p", "faint", "For one that is no link, write a report with --rank N."),
    el("ol", "shares scroller", rows),
  );
  const some = ranks.left_out ? `${showCount(ranks.curves.length)} of ` : "";
  const title = `${some}${showCount(total)} ranks${ranks.by_step ? ", by the most live in each step" : ""}`;
  return panel("ranks", title, [], el("div", "split", ranksChart(ranks), side));
}
