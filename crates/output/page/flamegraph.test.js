// Drives the page in Chromium. crates/probeline/tests/exporting/flamegraph.rs makes it, and runs this.

import assert from "node:assert/strict";
import { after, afterEach, beforeEach, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const { CHROMIUM, PAGE = "", DEEP_PAGE = "", DIFF_PAGE = "", NAME = "" } = process.env;
const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ["--host-resolver-rules=MAP * ~NOTFOUND"],
});
const page = await browser.newPage({ viewport: { width: 1200, height: 600 } });
/** @type {string[]} */
const surprises = [];
page.on("pageerror", (error) => surprises.push(error.message));
page.on("console", (message) => surprises.push(message.text()));
page.on("dialog", (dialog) => surprises.push(dialog.message()));
page.on("request", (request) => request.isNavigationRequest() || surprises.push(request.url()));

beforeEach(() => page.goto(pathToFileURL(PAGE).href));
afterEach(() => assert.deepEqual(surprises.splice(0), []));
after(() => browser.close());

/** @param {string} name */
const frame = (name) => page.locator(".frame").getByText(name, { exact: true }).first();
/** @param {string} id */
const text = (id) => page.locator(`#${id}`).textContent();

/** Each frame as it is on the screen: its row, its name, and its edges in percent. */
function layout() {
  return page.locator("#graph").evaluate((graph) => {
    const area = graph.getBoundingClientRect();
    /** @param {number} x */
    const percent = (x) => Math.round((100 * (x - area.left)) / area.width);
    const boxes = [...graph.children].map((box) => {
      const { left, right, bottom } = box.getBoundingClientRect();
      const row = Math.round((area.bottom - bottom) / 18);
      return `${row} ${box.textContent} ${percent(left)}-${percent(right)}`;
    });
    return boxes.sort();
  });
}

const WHOLE = [
  "0 all 0-100",
  `1 ${NAME} 0-10`,
  "1 server 10-100",
  `2 ${NAME} 0-10`,
  "2 main 10-100",
  "3 operator[] 10-30",
  "3 parse 30-100",
  "4 parse 30-70",
];

test("frames are as wide as their weights", async () => {
  assert.deepEqual(await layout(), WHOLE);
  assert.equal(await text("summary"), "5 samples, weighted by period: 10 ms");
  await frame("parse").hover();
  const details = "7 ms, 70.00% of all, self 3 ms, 3 samples\nparse in parse";
  assert.equal(await text("details"), details);
});

test("a click zooms, and a button or a key goes back", async () => {
  assert.ok(await page.locator("#reset").isDisabled());
  await frame("parse").click();
  const zoomed = ["0 all 0-100", "1 server 0-100", "2 main 0-100", "3 parse 0-100", "4 parse 0-57"];
  assert.deepEqual(await layout(), zoomed);
  await page.click("#reset");
  assert.deepEqual(await layout(), WHOLE);
  await frame("main").click();
  assert.notDeepEqual(await layout(), WHOLE);
  await page.keyboard.press("Escape");
  assert.deepEqual(await layout(), WHOLE);
});

test("the keyboard reaches every frame", async () => {
  for (const key of ["ArrowUp", "ArrowUp", "ArrowUp", "ArrowLeft", "ArrowLeft", "Enter"]) {
    await page.keyboard.press(key);
  }
  assert.equal((await layout()).at(-1), "3 operator[] 0-100");
  await page.keyboard.press("/");
  await page.keyboard.type("main");
  assert.equal(await page.inputValue("#search"), "main");
});

test("a search marks frames, and counts recursion once", async () => {
  /** @type {[string, string[], string][]} */
  const searches = [
    ["PARSE", ["parse", "parse"], "Matched 70.00% (7 ms)"],
    ["^(main|oper)", ["main", "operator[]"], "Matched 90.00% (9 ms)"],
    ["operator[", ["operator[]"], "Matched 20.00% (2 ms)"],
    ["absent", [], "Matched 0.00% (0 ns)"],
    ["", [], ""],
  ];
  for (const [query, found, matched] of searches) {
    await page.fill("#search", query);
    assert.deepEqual(await page.locator(".match").allTextContents(), found);
    assert.equal(await text("matched"), matched);
  }
});

test("a search within a zoom is a share of it", async () => {
  await page.fill("#search", "operator");
  await frame("main").click();
  assert.equal(await text("matched"), "Matched 22.22% (2 ms)");
});

test("each event has a graph of its own", async () => {
  const events = await page.locator("#event option").allTextContents();
  assert.deepEqual(events, ["cpu-clock", "app:write", "offcpu-time"]);
  await page.selectOption("#event", "offcpu-time");
  assert.equal(await text("summary"), "2 samples, weighted by off_cpu_ns: 40 ms");
  const frames = ["2 main 0-100", "3 operator[] 0-25", "3 parse 25-100"];
  assert.deepEqual((await layout()).slice(2), frames);
});

test("names stay text, and losses are told", async () => {
  assert.equal(await page.title(), NAME);
  assert.equal(await text("title"), NAME);
  assert.equal(await text("command"), `record ${NAME}`);
  await frame(NAME).hover();
  assert.equal((await text("details"))?.split("\n")[1], NAME);
  assert.equal(await page.locator("img, b").count(), 0);
  assert.equal(await page.locator("script").count(), 2);
  assert.match((await text("warnings")) ?? "", /lost 7 records/);
});

test("a comparison colours what has changed, and has a graph of each side", async () => {
  await page.goto(pathToFileURL(DIFF_PAGE).href);
  /** @param {string} direction */
  const named = (direction) => page.locator(`.${direction}`).allTextContents();
  assert.deepEqual(await named("more"), ["all", "main", "parse"]);
  assert.deepEqual(await named("unchanged"), ["operator[]"]);
  assert.match((await text("details")) ?? "", /only the sampling noise is known/);
  await frame("parse").hover();
  assert.match((await text("details")) ?? "", /^From 100 ms to 400 ms \(\+300.00%, between \+232/);
  await page.selectOption("#event", "cpu-clock (base)");
  assert.deepEqual(await named("less"), [NAME]);
  assert.ok((await layout()).includes("2 parse 67-100"));
});

test("a deep graph opens at its root, and finds frames too narrow to draw", async () => {
  await page.goto(pathToFileURL(DEEP_PAGE).href);
  const root = await frame("all").boundingBox();
  assert.ok(root && root.y > 0 && root.y < 600, `the root is at ${root?.y}`);
  assert.equal(await page.locator(".frame").count(), 2 + 8000);
  await page.fill("#search", "operator");
  assert.equal(await text("matched"), "Matched 0.01% (100 ns)");
});
