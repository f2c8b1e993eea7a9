// What the page's scripts share. Text from the job reaches the document only as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const frames = data.frames.map(([name, place, user, source]) => ({ name, place, user, source }));

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Intl takes longer to start than the rest of the page.
const grouped = (number) => String(Math.round(number * 10) / 10).replace(/\B(?=(\d{3})+\b)/g, ",");
/** Small blocks are sampled, so a share has no decimals. */
const percent = (share) => (share < 0.005 ? "under 1%" : `${Math.round(100 * share)}%`);

function element(name, properties = {}, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children);
  return node;
}

/** The same rounding as the terminal's. */
function bytes(number, signed = false) {
  let [size, unit] = [Math.abs(number), "B"];
  for (const larger of ["KiB", "MiB", "GiB", "TiB"]) {
    if (size >= 999.5) [size, unit] = [size / 1024, larger];
  }
  const sign = number <= -0.5 ? "-" : signed && number >= 0.5 ? "+" : "";
  return `${sign}${size.toFixed(unit !== "B" && size < 9.95 ? 1 : 0)} ${unit}`;
}

const labelFont = () => `600 ${12 * devicePixelRatio}px system-ui, sans-serif`;

function axisStyle() {
  const grid = { stroke: colour("rule"), width: 1 };
  return { stroke: colour("quiet"), grid, ticks: grid, font: "12px system-ui, sans-serif" };
}

function bytesAxis() {
  const incrs = Array.from({ length: 50 }, (_, power) => 2 ** power);
  return { ...axisStyle(), size: 72, incrs, values: (_plot, ticks) => ticks.map((tick) => bytes(tick)) };
}

/** Keeps the plot that `current` gives as wide as its container. */
function followWidth(container, height, current) {
  new ResizeObserver(() => {
    const [plot, width] = [current(), container.clientWidth];
    if (plot && width > 0 && width !== plot.width) plot.setSize({ width, height });
  }).observe(container);
}

/** A site's bytes at a point. Before the first point, at -1, it has none. */
function sizeAt({ steps }, point) {
  let size = 0;
  for (let i = 0; i < steps.length && steps[i] <= point; i += 2) size += steps[i + 1];
  return size;
}

/** The sites summed by line, with their sizes at two points. */
function linesBetween(sites, from, to) {
  const lines = new Map();
  for (const site of sites) {
    const frame = frames[site.line];
    // A comprehension is a function of its own on the line of another.
    const key = frame.place || frame.name;
    if (!lines.has(key)) lines.set(key, { key, frame, sites: [], before: 0, after: 0 });
    const line = lines.get(key);
    line.sites.push(site);
    line.before += sizeAt(site, from);
    line.after += sizeAt(site, to);
  }
  return [...lines.values()];
}
