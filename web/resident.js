/* The parts of one process's resident memory, stacked over time. */
import { block, chart, flag, roundTime, showTip, sizeAxis, stroke, write } from "./canvas.js";
import { RUN, clamp, highestOf, indexAt, unpack } from "./data.js";
import { el, fill, panel, swatch } from "./dom.js";
import { placeTag, showCount, showSize, showTime, sized } from "./format.js";
import { change, chosenIndex, menu, watch } from "./state.js";

// From the bottom up. The steadiest lie lowest, so that those above keep their shapes.
const PART_COLOURS = new Map([
  ["files", "yellow"],
  ["runtime", "lane"],
  ["earlier", "faint"],
  ["python", "green"],
  ["native", "pink"],
  ["numpy", "orange"],
  ["shared", "kind-0"],
  ["tensor", "blue"],
  ["allocator_overhead", "kind-1"],
  ["allocator_free", "sky"],
]);
const PARTS_LEFT = 78;

/** @typedef {ReturnType<typeof unpackParts>} Parts */

/** @param {Resident} process */
function unpackParts(process) {
  const order = [...PART_COLOURS.keys()];
  const layerOf = (/** @type {string} */ name) => order.indexOf(name) + 1 || order.length + 1;
  const parts = process.parts
    .map(({ name, title, bytes }) => ({
      title,
      layer: layerOf(name),
      colour: PART_COLOURS.get(name) || "rest",
      bytes: unpack(bytes, process.count),
    }))
    .filter(({ bytes }) => highestOf(bytes))
    .sort((a, b) => a.layer - b.layer);
  const times = unpack(process.time_ns, process.count);
  const totals = times.map((_, i) => parts.reduce((sum, { bytes }) => sum + bytes[i], 0));
  return {
    process,
    parts,
    times,
    totals,
    steps: unpack(process.step, process.count),
    highest: totals.indexOf(highestOf(totals)),
    // The last reading gets a sliver of its own, as it is often the highest.
    length: Math.max(process.end_ns, times[times.length - 1] * 1.005, 1),
  };
}

/**
 * @param {import("./canvas.js").Surface} surface
 * @param {Parts} data
 */
function drawParts(surface, { process, parts, times, totals, highest, length }) {
  const area = { left: PARTS_LEFT, right: surface.width - 6, top: 26, bottom: surface.height - 24 };
  const width = Math.max(area.right - area.left, 1);
  const xOf = (/** @type {number} */ ns) =>
    Math.round(area.left + Math.min(ns / length, 1) * width);
  const yOf = sizeAxis(surface, area, Math.max(totals[highest], 1) * 1.02);
  times.forEach((ns, column) => {
    const x = xOf(ns);
    const span = Math.max(xOf(times[column + 1] ?? length) - x, 1);
    let top = totals[column];
    for (const { colour, bytes } of [...parts].reverse()) {
      if (bytes[column]) block(surface, colour, x, yOf(top), span, area.bottom - yOf(top));
      top -= bytes[column];
    }
  });
  const grain = roundTime((length * 110) / width);
  for (let ns = 0; xOf(ns) < area.right - 24; ns += grain)
    write(surface, showTime(ns, grain), xOf(ns), surface.height - 9, "center");
  const { failure } = process;
  if (!failure) {
    const text = `highest ${showSize(totals[highest])}`;
    flag(surface, text, xOf(times[highest]), yOf(totals[highest]) - 14, "ink");
    return;
  }
  const x = xOf(failure.time_ns);
  const bytes = failure.requested_bytes;
  stroke(surface, "alarm", [[x, area.top - 6], [x, area.bottom]], 2);
  const text = bytes === null ? "killed for lack of memory" : `${showSize(bytes)} refused`;
  flag(surface, text, x, area.top - 14, "alarm");
}

/**
 * @param {Parts} data
 * @param {number} column
 */
function partsAt({ process, parts, times, totals, steps, length }, column) {
  const step = steps[column];
  const when = [
    process.steps && step <= process.steps && `step ${showCount(step)}`,
    `at ${showTime(times[column], length / 2000)}`,
  ];
  const rows = parts
    .filter(({ bytes }) => bytes[column])
    .sort((a, b) => b.bytes[column] - a.bytes[column])
    .map(({ colour, title, bytes }) =>
      el("li", "", swatch(colour), el("span", { title }, title), sized(bytes[column])),
    );
  return [
    el("p", "", el("b", "", `${showSize(totals[column])} resident`), ` · ${when.filter(Boolean).join(" · ")}`),
    el("ol", "shares", rows),
  ];
}

/** @param {Resident} process */
function sourcesOf(process) {
  const { lines, imports, job_bytes: job, import_bytes: imported } = process;
  const unsampled = process.unsampled_bytes;
  const lineRows = lines.map(({ place, memory, bytes }) =>
    el("li", "", placeTag(place), el("i", "faint", memory), sized(bytes)),
  );
  const importRows = imports.map(({ name, bytes }) =>
    el("li", "", el("span", name ? "" : "faint", name || "other modules"), sized(bytes)),
  );
  return [
    unsampled && el("p", "hint", `It reached ${showSize(unsampled)} between two samples. What filled that was not seen.`),
    job && [el("h4", "", `The job added ${showSize(job)}`), el("ol", "shares", lineRows)],
    imported && [el("h4", "", `Imports allocated ${showSize(imported)}`), el("ol", "shares", importRows)],
  ].flat();
}

/** @param {number} index */
export function showResident(index) {
  change({ process: index ? String(index) : "" });
  document.getElementById("resident")?.scrollIntoView();
}

export function residentPanel() {
  const all = RUN.resident.map(unpackParts);
  if (!all.length) return null;
  const chosen = () => all[chosenIndex("process", all.length)];
  const { canvas } = chart("Resident memory through the run, by part", ["process"], (surface) =>
    drawParts(surface, chosen()),
  );
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const data = chosen();
    const share = clamp((offsetX - PARTS_LEFT) / (canvas.clientWidth - 6 - PARTS_LEFT), 0, 1);
    showTip(canvas, offsetX, offsetY, partsAt(data, indexAt(data.times, share * data.length)));
  });
  const details = el("div", { id: "resident-parts", tabindex: "0" });
  watch(details, ["process"], () =>
    fill(details, ...partsAt(chosen(), chosen().highest), ...sourcesOf(chosen().process)),
  );
  const names = all.map(({ process }, i) => /** @type {[string, string]} */ ([String(i), `${process.name}: ${showSize(process.highest_bytes)}`]));
  const total =
    RUN.job_resident_bytes &&
    el("p", "hint", `All processes together reached ${showSize(RUN.job_resident_bytes)}, with shared pages counted once.`);
  return panel(
    "resident",
    "Resident memory on the host",
    [all.length > 1 && menu("Process", "process", names)],
    el("div", "split", el("div", "", canvas, total), details),
  );
}
