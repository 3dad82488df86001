/* The data that src/export/html writes. Sizes are in bytes, and times in nanoseconds. */

/** Changes only, each as a pair: how many items on, and by how much. */
type Series = number[];
/** The numbers of two frames: the site and the origin. */
type Place = [number | null, number | null];
type Grouping = "category" | "owner" | "module" | "line";

interface Frame {
  file: string;
  name: string;
  line: number;
  function: string;
  /** The N of a notebook's In[N]. */
  cell?: number;
  source?: string;
}

interface Excerpt {
  frame: number;
  first_line: number;
  changed: boolean;
  lines: string[];
}

/** One without a title is a remark, such as "No leak". */
interface Finding {
  kind: string;
  tone: "good" | "doubt" | "bad" | null;
  label: string;
  view: number | null;
  /** Which of the run's `resident` shows it, if it is about more of the host's memory than tensors. */
  resident: number | null;
  title: string | null;
  detail: string | null;
  cause: string | null;
  advice: string | null;
  site?: Excerpt | null;
  origin?: number | null;
  callers: number[];
  holder: { kind: string; path: string; also: { kind: string; path: string }[] } | null;
  figures: Record<string, number>;
  by_category?: Record<string, number>;
  lines: { place: Place; bytes: number }[];
}

interface Curve {
  name: string;
  view: number | null;
  peak_bytes: number;
  odd?: string;
  from: number;
  to: number;
  high: Series;
}

interface Ranks {
  by_step: boolean;
  length: number;
  points: number;
  median_bytes: number;
  left_out: number;
  curves: Curve[];
}

interface Change {
  name?: string;
  place?: Place;
  base_bytes: number;
  other_bytes: number;
}

interface Pair extends Record<"line" | "category" | "module", { count: number; rows: Change[] }> {
  name: string;
  base_bytes: number;
  other_bytes: number;
}

interface Comparison {
  path: string;
  left_out: number;
  pairs: Pair[];
}

/** One process's resident memory. The imports and the lines are those of its highest moment. */
interface Resident {
  name: string;
  steps: number;
  count: number;
  end_ns: number;
  time_ns: Series;
  step: Series;
  parts: { name: string; title: string; bytes: Series }[];
  failure: { time_ns: number; requested_bytes: number | null } | null;
  highest_bytes: number;
  unsampled_bytes: number | null;
  import_bytes: number;
  job_bytes: number;
  imports: { name: string | null; bytes: number }[];
  lines: { place: Place; memory: string; bytes: number }[];
}

/** A value, its live bytes, and its reserved bytes or 0. */
type FitPoint = [number, number, number];

interface Fit {
  name: string;
  headline: string;
  support: string;
  confirm: string | null;
  doubts: string[];
  is_rough: boolean;
  budget_bytes: number | null;
  outside_bytes: number;
  value: number;
  live_bytes: number;
  recorded: FitPoint[];
  curve: FitPoint[];
}

/** The first part. Each later one has a `view`, and all have `frames`. */
interface Run {
  path: string;
  command: string | null;
  processes: number;
  steps: number;
  allocs: number;
  pools: number;
  selection: string[];
  warnings: string[];
  findings: Finding[];
  resident: Resident[];
  job_resident_bytes: number | null;
  ranks: Ranks | null;
  comparison: Comparison | null;
  fit: Fit | null;
}

type ColumnSeries = "first" | "first_ns" | "step" | "high" | "low" | "reserved" | "label";
type StepSeries = "step_number" | "step_end" | "step_end_ns";

interface Timeline extends Record<ColumnSeries | StepSeries, Series> {
  count: number;
  end: number;
  end_ns: number;
  /** Before this, --max-size has left only some of the blocks. */
  folded_ns: number | null;
  step_count: number;
  labels: string[];
  marks: { column: number; text: string; count: number }[];
  failures: { time_ns: number; step: number; requested_bytes: number | null; room_bytes: number }[];
  bands: Record<Grouping, { name?: string | null; place?: Place; bytes: Series }[]>;
}

interface Owner {
  label: string;
  bytes: number;
  children: Owner[];
}

type LineFigure = "peak" | "highest" | "blocks" | "allocated" | "kept" | "leak";

interface Line extends Record<LineFigure, number> {
  place: Place;
}

type Lifetime = [
  size: number,
  from: number,
  to: number,
  first_step: number,
  last_step: number,
  category: number,
  place: Place,
];

interface StepBlocks {
  step: number;
  length: number;
  through_bytes: number;
  count: number;
  blocks: Lifetime[];
}

type Segment = [offset: number, size: number, count: number, address: string];

interface AddressMap {
  occasion: "peak" | "failure" | "end";
  step: number;
  live_bytes: number;
  reserved_bytes: number;
  cached_bytes: number;
  private_unused_bytes: number;
  waiting_bytes: number;
  largest_free_bytes: number | null;
  guessed: boolean;
  segments: Segment[];
  blocks: [...Segment, number, number, Place][]; // then used bytes, category and place
}

/** One pool of one process. */
interface View {
  name: string;
  device: string;
  steps: number;
  timeline: Timeline;
  peak_bytes: number;
  peak_step: number;
  peak_stage: string | null;
  by_category: Record<string, number>;
  owners: Owner[];
  modules: Owner[];
  flame_left_out: number;
  /** The caller is 1 + its index. The kinds are the user's code, a library's and the framework's. */
  flame: [caller: number, frame: number, kind: number, bytes: number][];
  line_count: number;
  lines: Line[];
  lifetimes: StepBlocks[];
  maps: AddressMap[];
}

/** Browsers have it, but TypeScript 4.8 does not know. */
interface CanvasPath {
  roundRect(x: number, y: number, width: number, height: number, radius: number): void;
}
