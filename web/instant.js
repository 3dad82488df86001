/* What was live at one instant of the timeline. */
import { el, swatch } from "./dom.js";
import { counted, placeTag, showSize, showStep, showTime, sized } from "./format.js";

const TIP_BANDS = 7;
const REST_TITLES = {
  category: "",
  owner: "other owners",
  module: "other modules",
  line: "other lines",
};

/**
 * @param {import("./stack.js").Unpacked} data
 * @param {Grouping} grouping
 * @param {number} column
 * @param {number} limit
 * @param {boolean} coloured
 */
function sharesAt(data, grouping, column, limit, coloured) {
  const bands = data.bands[grouping]
    .filter(({ bytes }) => bytes[column])
    .sort((a, b) => b.bytes[column] - a.bytes[column])
    .slice(0, limit);
  const rest = bands.reduce((left, { bytes }) => left - bytes[column], data.high[column]);
  const rows = bands.map(({ colour, place, title, bytes, leaks }) =>
    el(
      "li",
      "",
      coloured && swatch(colour),
      place ? placeTag(place) : el("span", { title }, title),
      leaks && el("b", "tag", "leak"),
      sized(bytes[column]),
    ),
  );
  const last =
    rest > 0 &&
    el(
      "li",
      "",
      coloured && swatch("rest"),
      el("span", "faint", REST_TITLES[grouping]),
      sized(rest),
    );
  return el("ol", { class: "shares", "data-by": grouping }, rows, last);
}

/**
 * @param {import("./stack.js").Unpacked} data
 * @param {number} column
 */
function whenOf(data, column) {
  const { view } = data;
  const time = `at ${showTime(data.times[column], view.timeline.end_ns / 2000)}`;
  return [showStep(view, data.step[column]), data.times[column] ? time : "at the start"]
    .filter(Boolean)
    .join(" · ");
}

/**
 * @param {import("./stack.js").Unpacked} data
 * @param {number} column
 * @param {(column: number) => boolean} near
 */
function notesAt(data, column, near) {
  const { labels, marks } = data.view.timeline;
  const levels = data.levels
    .filter(({ bytes }) => bytes[column])
    .map(({ title, bytes }) => `${title} ${showSize(bytes[column])}`);
  return [
    column < data.folded && column !== data.peak
      ? "folded by --max-size: more may have been live"
      : "",
    levels.join(" · "),
    data.label[column] ? `label: ${labels[data.label[column] - 1]}` : "",
    ...marks
      .filter((mark) => near(mark.column))
      .slice(0, 3)
      .map(
        ({ text, count }) =>
          `mark: ${text}${count > 1 ? `, and ${counted(count - 1, "other")}` : ""}`,
      ),
  ].map((text) => text && el("p", "faint", text));
}

/**
 * @param {import("./stack.js").Unpacked} data
 * @param {Grouping} grouping
 * @param {number} column
 * @param {(column: number) => boolean} near
 */
export function instantTip(data, grouping, column, near) {
  const head = el(
    "p",
    "",
    el("b", "", `${showSize(data.high[column])} live`),
    ` · ${whenOf(data, column)}`,
  );
  return [head, sharesAt(data, grouping, column, TIP_BANDS, true), ...notesAt(data, column, near)];
}

/**
 * @param {import("./stack.js").Unpacked} data
 * @param {Grouping} grouping
 * @param {number} column
 */
export function instantDetails(data, grouping, column) {
  const events = data.firsts[column + 1] - data.firsts[column];
  return [
    el("h3", "", sized(data.high[column]), column === data.peak ? " live at the peak" : " live"),
    el(
      "p",
      "faint",
      whenOf(data, column),
      events > 1 && column !== data.peak && ` · the highest of ${counted(events, "event")}`,
    ),
    ...notesAt(data, column, (other) => other === column),
    sharesAt(data, grouping, column, Infinity, true),
    grouping !== "line" && el("h4", "", "By line"),
    grouping !== "line" && sharesAt(data, "line", column, Infinity, false),
  ];
}
