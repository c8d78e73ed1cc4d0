// Draws the graphs that src/flame/page.rs describes. Names go into the page only as textContent.

/**
 * @typedef {[name: string, file: string | null, kind: string]} Frame
 * @typedef {[base: number, now: number, interval: [low: number, high: number]]} Change
 *
 * @typedef {object} Graph Its nodes in preorder. The first is the root, and has no frame.
 * @property {string} event
 * @property {string} measure
 * @property {string} unit
 * @property {number[]} frames
 * @property {number[]} depths
 * @property {number[]} weights Of the stacks that end at each node.
 * @property {number[]} samples Likewise.
 * @property {Change[]} [changes] In a comparison, of the stacks that pass through each node.
 * @property {string} [note] What the noise of those stands for.
 *
 * @typedef {object} Profile
 * @property {string} title
 * @property {string} command
 * @property {string[]} warnings
 * @property {Frame[]} frames
 * @property {Graph[]} graphs
 */

/** Narrower frames wait for a zoom. */
const MIN_PIXELS = 0.5;
const MIN_PIXELS_FOR_TEXT = 20;
/** @type {Frame} */
const ROOT = ["all", null, "label"];
/** @type {Record<string, number>} */
const NANOSECONDS = { nanoseconds: 1, microseconds: 1e3, milliseconds: 1e6 };
const HELP = "Click a frame to zoom. Keys: arrows move, Enter zooms, Escape resets, / searches.";
const COLOURS = "Red frames have grown, blue ones have shrunk, and grey ones are within the noise.";

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

/** @type {Profile} */
const profile = JSON.parse(element("profile", HTMLScriptElement).text);
const area = element("graph", HTMLElement);
const details = element("details", HTMLElement);
const chooser = element("event", HTMLSelectElement);
const search = element("search", HTMLInputElement);
const reset = element("reset", HTMLButtonElement);

/** A graph with each node's totals and neighbours. Nothing recurses, as stacks can be deep. */
class Tree {
  /** @param {Graph} graph */
  constructor(graph) {
    const count = graph.depths.length;
    this.graph = graph;
    this.weights = Float64Array.from(graph.weights);
    this.samples = Float64Array.from(graph.samples);
    this.parents = new Uint32Array(count);
    /** The node after each one's last descendant. */
    this.ends = Uint32Array.from(graph.depths, (_, node) => node + 1);
    const path = [0];
    for (let node = 1; node < count; node++) {
      this.parents[node] = path[graph.depths[node] - 1];
      path[graph.depths[node]] = node;
    }
    for (let node = count - 1; node > 0; node--) {
      const parent = this.parents[node];
      this.weights[parent] += this.weights[node];
      this.samples[parent] += this.samples[node];
      this.ends[parent] = Math.max(this.ends[parent], this.ends[node]);
    }
  }

  /** @param {number} node */
  frame(node) {
    return node === 0 ? ROOT : profile.frames[this.graph.frames[node]];
  }

  /** @param {number} node */
  children(node) {
    const children = [];
    for (let child = node + 1; child < this.ends[node]; child = this.ends[child]) {
      if (this.weights[child] > 0) children.push(child);
    }
    return children;
  }

  /**
   * The weight of the stacks through `top` that match there or above it. Each counts once.
   * @param {number} top
   * @param {boolean[]} matches
   */
  matchedWeight(top, matches) {
    let weight = 0;
    for (let node = top; node < this.ends[top]; ) {
      const isMatch = node > 0 && matches[this.graph.frames[node]];
      if (isMatch) weight += this.weights[node];
      node = isMatch ? this.ends[node] : node + 1;
    }
    return weight;
  }
}

/** @param {number} number */
function grouped(number) {
  return number.toLocaleString("en-US", { maximumFractionDigits: 2 });
}

/**
 * @param {number} amount
 * @param {number} step
 * @param {string[]} units
 */
function scaled(amount, step, units) {
  let power = 0;
  while (power < units.length - 1 && amount >= step ** (power + 1)) power++;
  return `${grouped(amount / step ** power)} ${units[power]}`;
}

/** @param {number} weight */
function amount(weight) {
  const { unit } = tree.graph;
  if (unit in NANOSECONDS) return scaled(weight * NANOSECONDS[unit], 1000, ["ns", "µs", "ms", "s"]);
  if (unit === "bytes") return scaled(weight, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
  return grouped(weight);
}

/**
 * @param {number} part
 * @param {number} whole
 */
function percent(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(2)}%`;
}

/** @param {number} count */
function samples(count) {
  return `${grouped(count)} ${count === 1 ? "sample" : "samples"}`;
}

/**
 * From 0 to 1, and always the same for a name.
 * @param {string} name
 */
function tint(name) {
  let hash = 0;
  for (let at = 0; at < name.length; at++) hash = (hash * 31 + name.charCodeAt(at)) % 101;
  return hash / 100;
}

/** @param {Change} change */
function direction([, , [low, high]]) {
  if (low > 0) return "more";
  return high < 0 ? "less" : "unchanged";
}

/** @param {Change} change */
function describeChange(change) {
  const [base, now, interval] = change;
  const [low, high] = interval.map((end) => `${end < 0 ? "-" : "+"}${amount(Math.abs(end))}`);
  const share = base > 0 ? `${now < base ? "" : "+"}${percent(now - base, base)}` : "new";
  const doubt = direction(change) === "unchanged" ? ", within the noise" : "";
  return `From ${amount(base)} to ${amount(now)} (${share}, between ${low} and ${high}${doubt})`;
}

let tree = new Tree(profile.graphs[0]);
let zoomed = 0;
let current = 0;
/** @type {boolean[]} For each frame, whether the search finds it. */
let matches = [];
/** @type {Map<number, HTMLElement>} */
const boxes = new Map();

/**
 * @param {number} node
 * @param {number} left As a share of the graph's width.
 * @param {number} width Likewise.
 * @param {number} pixels The graph's width.
 */
function addBox(node, left, width, pixels) {
  const [name, , kind] = tree.frame(node);
  const box = document.createElement("div");
  box.className = `frame ${kind}`;
  box.classList.toggle("caller", node < zoomed);
  box.classList.toggle("match", node > 0 && matches[tree.graph.frames[node]] === true);
  box.dataset.node = String(node);
  box.style.left = `${100 * left}%`;
  box.style.width = `${100 * width}%`;
  box.style.setProperty("--depth", String(tree.graph.depths[node]));
  box.style.setProperty("--tint", String(tint(name)));
  const change = tree.graph.changes?.[node];
  if (change) {
    const [base, now] = change;
    box.classList.add(direction(change));
    box.style.setProperty("--tint", String(Math.abs(now - base) / Math.max(base, now, 1)));
  }
  if (width * pixels >= MIN_PIXELS_FOR_TEXT) box.textContent = name;
  boxes.set(node, box);
}

function draw() {
  const { depths } = tree.graph;
  const pixels = area.clientWidth;
  const whole = tree.weights[zoomed];
  boxes.clear();
  for (let node = zoomed; ; node = tree.parents[node]) {
    addBox(node, 0, 1, pixels);
    if (node === 0) break;
  }
  // Where the next node of each depth starts.
  const lefts = [];
  let deepest = depths[zoomed];
  lefts[deepest + 1] = 0;
  for (let node = zoomed + 1; node < tree.ends[zoomed]; ) {
    const [depth, width] = [depths[node], tree.weights[node] / whole];
    const isShown = width * pixels >= MIN_PIXELS;
    if (isShown) {
      addBox(node, lefts[depth], width, pixels);
      lefts[depth + 1] = lefts[depth];
      deepest = Math.max(deepest, depth);
    }
    lefts[depth] += width;
    node = isShown ? node + 1 : tree.ends[node];
  }
  const drawn = document.createDocumentFragment();
  for (const box of boxes.values()) drawn.append(box);
  area.style.setProperty("--rows", String(deepest + 1));
  area.replaceChildren(drawn);

  reset.disabled = zoomed === 0;
  const found = tree.matchedWeight(zoomed, matches);
  element("matched", HTMLOutputElement).value =
    search.value && `Matched ${percent(found, whole)} (${amount(found)})`;
}

/** @param {number} node */
function describe(node) {
  boxes.get(current)?.classList.remove("current");
  boxes.get(node)?.classList.add("current");
  current = node;
  const [name, file, kind] = tree.frame(node);
  const weight = tree.weights[node];
  const figures = [
    amount(weight),
    `${percent(weight, tree.weights[0])} of all`,
    ...(zoomed > 0 && node > zoomed ? [`${percent(weight, tree.weights[zoomed])} of zoom`] : []),
    `self ${amount(tree.graph.weights[node])}`,
    samples(tree.samples[node]),
  ];
  const where = `${kind === "inlined" ? " (inlined)" : ""}${file ? ` in ${file}` : ""}`;
  const change = tree.graph.changes?.[node];
  const before = change ? `${describeChange(change)}. Here: ` : "";
  details.textContent = `${before}${figures.join(", ")}\n${name}${where}`;
}

/** @param {number} node */
function zoom(node) {
  zoomed = node;
  draw();
  describe(node);
  boxes.get(node)?.scrollIntoView({ block: "nearest" });
}

/** Text such as `operator[]` or `a.b(c)` is found as it is, whatever it means as a pattern. */
function find() {
  const text = search.value.toLowerCase();
  /** @type {RegExp | undefined} */
  let pattern;
  try {
    pattern = new RegExp(search.value, "i");
  } catch {
    pattern = undefined;
  }
  /** @param {Frame} frame */
  const isMatch = ([name]) => name.toLowerCase().includes(text) || pattern?.test(name) === true;
  matches = text ? profile.frames.map(isMatch) : [];
  draw();
}

function showGraph() {
  tree = new Tree(profile.graphs[chooser.selectedIndex]);
  zoom(0);
  element("summary", HTMLElement).textContent =
    `${samples(tree.samples[0])}, weighted by ${tree.graph.measure}: ${amount(tree.weights[0])}`;
  const { note } = tree.graph;
  details.textContent = note ? `${COLOURS} ${note}\n${HELP}` : HELP;
}

/**
 * The node that an arrow key leads to, if there is one.
 * @param {string} key
 * @returns {number | undefined}
 */
function neighbour(key) {
  const parent = tree.parents[current];
  if (key === "ArrowDown") return parent;
  /** @param {number} node */
  const shown = (node) => tree.children(node).filter((child) => boxes.has(child));
  if (key === "ArrowUp") return shown(current).sort((a, b) => tree.weights[b] - tree.weights[a])[0];
  const siblings = current > 0 ? shown(parent) : [];
  return siblings[siblings.indexOf(current) + (key === "ArrowLeft" ? -1 : 1)];
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const isForUs = event.target === document.body || event.target === area.parentElement;
  if (event.key === "Escape" && event.target === search) {
    search.value = "";
    search.blur();
    find();
  } else if (event.key === "Escape") {
    zoom(0);
  } else if (
    (event.key === "f" && (event.ctrlKey || event.metaKey)) ||
    (event.key === "/" && isForUs)
  ) {
    search.select();
  } else if (event.key === "Enter" && isForUs) {
    zoom(current);
  } else if (event.key.startsWith("Arrow") && isForUs && !event.altKey) {
    describe(neighbour(event.key) ?? current);
    boxes.get(current)?.scrollIntoView({ block: "nearest" });
  } else {
    return;
  }
  event.preventDefault();
}

/**
 * @param {(node: number) => void} action
 * @returns {(event: Event) => void}
 */
function onFrame(action) {
  return ({ target }) => {
    if (target instanceof HTMLElement && target.dataset.node) action(Number(target.dataset.node));
  };
}

document.title = profile.title;
element("title", HTMLElement).textContent = profile.title;
element("command", HTMLElement).textContent = profile.command;
for (const warning of profile.warnings) {
  const item = document.createElement("li");
  item.textContent = warning;
  element("warnings", HTMLElement).append(item);
}
for (const graph of profile.graphs) chooser.add(new Option(graph.event));
chooser.disabled = profile.graphs.length === 1;

area.addEventListener("click", onFrame(zoom));
area.addEventListener("mousemove", onFrame(describe));
chooser.addEventListener("change", showGraph);
search.addEventListener("input", find);
reset.addEventListener("click", () => {
  reset.blur();
  zoom(0);
});
addEventListener("keydown", onKey);
addEventListener("resize", draw);
showGraph();
