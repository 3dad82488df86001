/* The blocks of one step: each a bar from its allocation to its free, as tall as it is large. */
import { boxChart, tile, write } from "./canvas.js";
import { CATEGORIES } from "./data.js";
import { el, fill, panel, prose } from "./dom.js";
import {
  capital,
  counted,
  gistOf,
  locationOf,
  placeTag,
  showCount,
  showSize,
  showStep,
} from "./format.js";
import { blockPalette } from "./stack.js";
import { choice, menu, watch } from "./state.js";

const TALLEST_BLOCK = 64;
const TALLEST_PILE = 360;

/**
 * Each block rests on those beneath it. Those that outlive the step go first, then the longest.
 * @param {StepBlocks} step
 */
function pile(step) {
  const lasts = (/** @type {Lifetime} */ [, from, to]) => to - from;
  const blocks = [...step.blocks].sort((a, b) => lasts(b) - lasts(a));
  /** @type {{life: Lifetime, base: number}[]} */
  const placed = []; // by base
  for (const life of blocks) {
    const [size, from, to] = life;
    let base = 0;
    for (const other of placed) {
      if (other.base >= base + size) break;
      if (other.life[1] < to && from < other.life[2])
        base = Math.max(base, other.base + other.life[0]);
    }
    const at = placed.findIndex((other) => other.base > base);
    placed.splice(at < 0 ? placed.length : at, 0, { life, base });
  }
  return placed.sort((a, b) => b.life[0] - a.life[0]);
}

/**
 * @param {View} view
 * @param {Lifetime} life
 */
function describeLife(view, [size, , , first, last, category, place]) {
  const during = (/** @type {number} */ step) => showStep(view, step).replace(/^step/, "in step");
  const story = view.steps
    ? `allocated ${during(first)}, ${last ? `freed ${during(last)}` : "never freed"}`
    : last
      ? ""
      : "never freed";
  return [
    el("p", "", el("b", "", showSize(size)), ` · ${CATEGORIES[category].title}`),
    placeTag(place),
    el("p", "faint", story),
  ];
}

/**
 * @param {View} view
 * @param {StepBlocks} step
 * @param {ReturnType<typeof blockPalette>} palette
 */
function lifetimeChart(view, step, palette) {
  const placed = pile(step).map((each) => ({
    ...each,
    colour: palette.colourOf(each.life[5], each.life[6]),
  }));
  const most = placed.reduce((top, { life, base }) => Math.max(top, base + life[0]), 1);
  const height = Math.min((TALLEST_BLOCK * most) / placed[0].life[0], TALLEST_PILE);
  return boxChart("Lifetimes of blocks", Math.round(height) + 24, (surface) => {
    const [across, up] = [surface.width / Math.max(step.length, 1), (surface.height - 24) / most];
    write(surface, view.steps ? "start of the step" : "start", 0, surface.height - 8);
    write(
      surface,
      "allocations and frees, in order →",
      surface.width / 2,
      surface.height - 8,
      "center",
    );
    write(surface, "end", surface.width, surface.height - 8, "right");
    return placed.map(({ life, base, colour }) => {
      const [size, from, to, , , , [site]] = life;
      const box = {
        x: from * across,
        y: (most - base - size) * up + 2,
        width: (to - from) * across,
        height: size * up,
      };
      tile(surface, colour, box, [showSize(size), locationOf(site), gistOf(site)]);
      return { ...box, describe: () => describeLife(view, life) };
    });
  });
}

/** @param {import("./stack.js").Unpacked} data */
export function lifetimesPanel(data) {
  const { view } = data;
  if (!view.lifetimes.length) return null;
  const [failure] = view.timeline.failures;
  const values = view.lifetimes.map(({ step }) => String(step));
  const wanted = String(failure ? failure.step : view.peak_step);
  const usual = values.includes(wanted) ? wanted : values[0];
  /** @type {[string, string][]} */
  const options = view.lifetimes.map(({ step }) => [
    String(step),
    capital(showStep(view, step)) +
      (failure && step === failure.step
        ? " (the failure)"
        : step === view.peak_step
          ? " (the peak)"
          : ""),
  ]);
  const body = el("div", "");
  watch(body, ["step", "by"], () => {
    const step = view.lifetimes[values.indexOf(choice("step", values, usual))];
    const some =
      step.blocks.length < step.count ? `The largest ${showCount(step.blocks.length)} of ` : "";
    const note = [
      `${some}${counted(step.count, "block")}, each as tall as it is large.`,
      step.through_bytes ? `Another ${showSize(step.through_bytes)} is live throughout.` : "",
      view.lifetimes.length < view.steps ? "`--step N` adds any step to this page." : "",
    ];
    const palette = blockPalette(data);
    const figure = lifetimeChart(view, step, palette);
    fill(
      body,
      el("div", "legend", palette.legend()),
      figure,
      el("p", "hint", prose(note.join(" "))),
    );
  });
  return panel(
    "lifetimes",
    "Block lifetimes",
    [view.steps && menu("Step", "step", options, usual)],
    body,
  );
}
