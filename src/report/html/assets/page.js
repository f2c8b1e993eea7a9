// Holds what the reader has chosen, and redraws the parts that depend on it.
"use strict";

const FIRST_LINES = 8;
/** A limit further away than this many times the peak would flatten the chart. */
const NEAR_LIMIT = 4;

const view = {};
const chart = new Chart(chooseRange);
const overview = new Overview();
const flame = new Flame();
const hasHistory = () => view.process.axis.length > 1;
const isDiff = () => view.process.axis.length === 0;
const wholeRange = () => [view.process.baseline ?? -1, Math.max(view.process.axis.length - 1, 0)];

function chooseProcess(index, memoryName) {
  const process = (view.process = data.processes[index]);
  for (const picker of [byId("from"), byId("to")]) {
    picker.replaceChildren(...process.axis.map((x, point) => new Option(`${process.unit} ${grouped(x)}`, point)));
  }
  const button = (memory) => element("button", { onclick: () => chooseMemory(memory) }, memory.name);
  byId("memories").replaceChildren(...process.memories.map(button));
  byId("memories").hidden = process.memories.length < 2;
  byId("history").hidden = !hasHistory();
  byId("shrank-picker").hidden = !hasHistory() && !isDiff();
  [view.from, view.to] = wholeRange();
  chooseMemory(process.memories.find((memory) => memory.name === memoryName) ?? process.memories[0]);
}

function chooseMemory(memory) {
  view.memory = memory;
  for (const button of byId("memories").children) button.ariaPressed = button.textContent === memory.name;
  byId("history-title").textContent = `${memory.name} by ${view.process.unit}, stacked by line`;
  byId("limit-picker").hidden = !memory.limit;
  byId("limit-text").textContent = `Scale to the limit, ${bytes(memory.limit)}`;
  const isNear = () => memory.failure || memory.limit < NEAR_LIMIT * Chart.peak(view.process, memory);
  byId("limit").checked = Boolean(memory.limit && isNear());
  byId("shrank").checked = isDiff() && memory.sites.reduce((sum, site) => sum + sizeAt(site, 0), 0) < 0;
  showSizes(memory);
  drawChart();
}

function drawChart() {
  overview.show(view.process.overview, view.memory.name);
  if (hasHistory()) chart.show(view.process, view.memory, byId("limit").checked);
  chooseRange(view.from, view.to);
}

function chooseRange(from = wholeRange()[0], to = wholeRange()[1]) {
  byId("whole-range").disabled = `${[from, to]}` === `${wholeRange()}`;
  Object.assign(view, { from, to, count: FIRST_LINES });
  if (hasHistory()) {
    [byId("from").value, byId("to").value] = [from, to];
    // uPlot sets its scales in a microtask.
    queueMicrotask(() => chart.select(from, to));
  }
  drawLines();
  drawFlame();
}

function drawLines() {
  const { process, memory, from, to, count } = view;
  const { axis, unit } = process;
  const lines = linesBetween(memory.sites, from, to);
  const total = lines.reduce((sum, line) => sum + line.after - line.before, 0);
  const signed = hasHistory() || isDiff();
  const when = hasHistory() ? ` from ${unit} ${grouped(axis[from])} to ${grouped(axis[to])}` : "";
  byId("lines-title").textContent = `${memory.name}: ${bytes(total, signed)}${signed ? when : " live"}`;
  const history = hasHistory() ? { span: axis[to] - axis[from], colours: chart.colours } : {};
  showLines(lines, { count, unit, signed, ...history });
}

function drawFlame() {
  const sign = byId("shrank").checked ? -1 : 1;
  const subject = sign < 0 ? "what shrank" : hasHistory() || isDiff() ? "growth" : "live bytes";
  byId("flame-title").textContent = `Flame graph of ${subject}`;
  const weigh = (site) => sign * (sizeAt(site, view.to) - sizeAt(site, view.from));
  flame.show(view.memory.sites, weigh, byId("fold").checked);
  const drawn = flame.root.size;
  const against = drawn - view.memory.sites.reduce((sum, site) => sum + weigh(site), 0);
  const isSlight = hasHistory() && drawn < data.least && !view.anyway;
  const [these, others] = sign < 0 ? ["shrank", "grew"] : ["grew", "shrank"];
  const sum = `These stacks ${these} by ${bytes(drawn)}. Others ${others} by ${bytes(against)}, which the table nets off.`;
  const slight = `Only ${bytes(drawn)} ${these}, which is within the noise.`;
  byId("flame-sum").textContent = isSlight ? slight : against >= 1 ? sum : "";
  byId("flame-anyway").hidden = !isSlight;
  for (const part of ["flame-controls", "matches", "narrow", "flame", "flame-detail"]) byId(part).hidden = isSlight;
}

function setUpTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const choose = (dark) => {
    root.dataset.theme = dark ? "dark" : "light";
    byId("theme").textContent = dark ? "Light theme" : "Dark theme";
    if (view.process) drawChart();
  };
  // A browser may deny a local file its storage.
  const remembered = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  };
  const follow = () => choose((remembered((storage) => storage["memcreep-theme"]) ?? (system.matches && "dark")) === "dark");
  const toggle = () => {
    choose(root.dataset.theme !== "dark");
    remembered((storage) => (storage["memcreep-theme"] = root.dataset.theme));
  };
  system.onchange = follow;
  Object.assign(byId("theme"), { hidden: false, onclick: toggle });
  follow();
}

function setUpExplorer() {
  const [lead, memoryName] = [addTogether(), data.lead[1]];
  const last = () => view.process.axis.length - 1;
  byId("explorer").hidden = false;
  byId("process-picker").hidden = data.processes.length < 2;
  byId("omitted").textContent = data.omitted ? `${grouped(data.omitted)} more processes are not on this page.` : "";
  byId("process").append(...data.processes.map(({ label }, index) => new Option(label, index, false, index === lead)));
  byId("process").onchange = ({ target }) => chooseProcess(Number(target.value), view.memory.name);
  byId("from").onchange = ({ target }) => {
    const from = Math.min(Number(target.value), last() - 1);
    chooseRange(from, Math.max(view.to, from + 1));
  };
  byId("to").onchange = ({ target }) => {
    const to = Math.max(Number(target.value), 1);
    chooseRange(Math.min(view.from, to - 1), to);
  };
  byId("whole-range").onclick = () => {
    byId("from").focus();
    chooseRange();
  };
  addEventListener("keydown", ({ key, target }) => key === "Escape" && target.id !== "search" && chooseRange());
  byId("search").oninput = ({ target }) => flame.search(target.value);
  byId("flame-anyway").onclick = () => {
    view.anyway = true;
    drawFlame();
    byId("search").focus();
  };
  byId("limit").onchange = drawChart;
  byId("shrank").onchange = drawFlame;
  byId("fold").onchange = () => {
    flame.opened.clear();
    drawFlame();
  };
  byId("more-lines").onclick = () => {
    view.count *= 4;
    drawLines();
  };
  chooseProcess(lead, memoryName);
}

setUpTheme();
if (data.processes.some((process) => process.memories.length)) setUpExplorer();
