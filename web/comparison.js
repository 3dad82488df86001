/* What changed at the peak since the baseline. */
import { categoryNamed } from "./data.js";
import { el, fill, meter, panel, prose } from "./dom.js";
import { counted, placeTag, showChange, showCount, sized } from "./format.js";
import { choice, chosenIndex, menu, switcher, watch } from "./state.js";

/** @param {Change} row */
function deltaOf(row) {
  return row.other_bytes - row.base_bytes;
}

/**
 * @param {Change} row
 * @param {string} by
 * @param {number} most
 */
function changeRow(row, by, most) {
  const delta = deltaOf(row);
  const name = row.place
    ? placeTag(row.place)
    : by === "category"
      ? categoryNamed(row.name).title
      : row.name || "(the root, or no module)";
  const bar = meter(Math.abs(delta) / most, delta > 0 ? "red" : "blue");
  const figures = [
    el("td", "", sized(row.base_bytes)),
    el("td", "", sized(row.other_bytes)),
    el("td", "delta", sized(delta, showChange(delta)), bar),
  ];
  return el("tr", "", el("td", "", name), figures);
}

/** @param {Comparison} comparison */
export function comparisonPanel({ path, pairs, left_out: leftOut }) {
  const titles = { line: "Line", category: "Category", module: "Module" };
  const body = el("div", "");
  watch(body, ["pair", "changes"], () => {
    const pair = pairs[chosenIndex("pair", pairs.length)];
    const by = choice("changes", ["line", "category", "module"]);
    const { rows, count } = pair[by];
    const figures = [
      el("span", "", sized(pair.base_bytes), "the baseline's peak"),
      el("span", "", sized(pair.other_bytes), "this run's"),
      el("span", "", sized(deltaOf(pair), showChange(deltaOf(pair))), "change"),
    ];
    const heads = [titles[by], "Baseline", "This run", "Change"].map((title) =>
      el("th", { scope: "col" }, title),
    );
    const table = el(
      "table",
      "",
      el("thead", "", el("tr", "", heads)),
      el(
        "tbody",
        "",
        rows.map((row) => changeRow(row, by, Math.abs(deltaOf(rows[0])))),
      ),
    );
    const note = [
      count ? `${showCount(rows.length)} of ${counted(count, "change")}.` : "Nothing changed.",
      leftOut ? `${counted(leftOut, "more pool")} changed less.` : "",
      "`memscope compare` lists them all, and operators too.",
    ];
    fill(
      body,
      el("div", "figures", figures),
      rows.length && el("div", "wide", table),
      el("p", "hint", prose(note.join(" "))),
    );
  });
  const pools =
    pairs.length > 1 &&
    menu(
      "Compared pool",
      "pair",
      pairs.map(({ name }, i) => [String(i), name]),
    );
  return panel(
    "comparison",
    `Against ${path}`,
    [pools, switcher("Changes by", "changes", titles)],
    body,
  );
}
