// One memory over iterations, stacked by line, with its limit and the failure that ended the job.
"use strict";

const BANDS = 6;
const MOST_FOOTPRINT = 2;
const CHART_HEIGHT = 300;

class Chart {
  /** `onRange` gets the indexes of the two points that a drag spans. */
  constructor(onRange) {
    this.onRange = onRange;
    new ResizeObserver(() => {
      const { width } = this.size();
      if (this.plot && width > 0 && width !== this.plot.width) this.plot.setSize(this.size());
    }).observe(byId("chart"));
  }

  size() {
    return { width: byId("chart").clientWidth, height: CHART_HEIGHT };
  }

  /** The lines that grew most get a band each, above one for all the rest. If none grew, the largest do. */
  static bands({ axis, baseline }, { sites }) {
    const lines = linesBetween(sites, baseline, axis.length - 1);
    const total = lines.reduce((sum, line) => sum + line.after, 0);
    const growth = (line) => line.after - line.before;
    const most = lines.reduce((most, line) => Math.max(most, growth(line)), 0);
    const grows = (line) => growth(line) > Math.max(most / 100, total / 2000);
    lines.sort((a, b) => grows(b) - grows(a) || (grows(a) ? growth(b) - growth(a) : b.after - a.after));
    const named = lines.slice(0, BANDS).filter(lines.some(grows) ? grows : (line) => line.after > total / 50);
    const rest = lines.filter((line) => !named.includes(line)).flatMap((line) => line.sites);
    const history = (sites) => {
      const sizes = new Array(axis.length).fill(0);
      for (const { steps } of sites) for (let i = 0; i < steps.length; i += 2) sizes[steps[i]] += steps[i + 1];
      for (let i = 1; i < sizes.length; i++) sizes[i] += sizes[i - 1];
      return sizes;
    };
    const bands = named.map(({ key, sites }, i) => ({ key, colour: colour(`band-${i}`), sizes: history(sites) }));
    return rest.length ? [...bands, { key: "other lines", colour: colour("band-rest"), sizes: history(rest) }] : bands;
  }

  static peak(process, memory) {
    const total = linesBetween(memory.sites, -1, process.axis.length - 1).reduce((sum, line) => sum + line.after, 0);
    return (memory.footprint?.[1] ?? []).reduce((a, b) => Math.max(a, b), total);
  }

  show(process, memory, withLimit) {
    const { axis, unit } = process;
    const bands = Chart.bands(process, memory);
    this.colours = new Map(bands.map((band) => [band.key, band.colour]));
    // Each band is filled down to zero, and the next one is painted over it.
    const tops = [];
    for (const band of [...bands].reverse()) tops.unshift(band.sizes.map((size, i) => size + (tops[0]?.[i] ?? 0)));
    const at = (index) => index ?? axis.length - 1;
    const series = (label, sizes, style) => ({
      label,
      points: { show: false },
      value: (_plot, _value, _series, index) => bytes(sizes[at(index)]),
      ...style,
    });
    const footprint = memory.footprint ? [memory.footprint] : [];
    // Resident memory is often mostly libraries, and would flatten the bands. It stays in if it tells another story.
    const gain = (sizes) => sizes.at(-1) - sizes[process.baseline];
    const highest = (sizes) => sizes.reduce((a, b) => Math.max(a, b), 0);
    const dashed = ([name, sizes]) => {
      const dwarfs = () => highest(sizes) > MOST_FOOTPRINT * highest(tops[0]);
      const auto = withLimit || !tops.length || !dwarfs() || gain(sizes) > MOST_FOOTPRINT * gain(tops[0]);
      return series(auto ? name : `${name} (off the chart)`, sizes, { stroke: colour("text"), dash: [6, 4], auto });
    };
    const grid = { stroke: colour("rule"), width: 1 };
    const scale = { stroke: colour("quiet"), grid, ticks: grid, font: "12px system-ui, sans-serif" };
    const wholeSteps = [1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8].flatMap((power) => [power, 2 * power, 5 * power]);
    const [first, last] = [axis[0], axis.at(-1)];
    const options = {
      ...this.size(),
      scales: {
        x: { time: false, range: [first, memory.failure ? last + (last - first) / 25 : last] },
        y: { range: (_plot, _low, high) => [0, Math.max(high, withLimit ? memory.limit : 0, 1024) * 1.1] },
      },
      axes: [
        { ...scale, size: 30, incrs: unit === "second" ? undefined : wholeSteps },
        {
          ...scale,
          size: 72,
          incrs: Array.from({ length: 50 }, (_, power) => 2 ** power),
          values: (_plot, ticks) => ticks.map((tick) => bytes(tick)),
        },
      ],
      series: [
        { label: unit, value: (_plot, _value, _series, index) => grouped(axis[at(index)]) },
        ...bands.map((band) => series(band.key, band.sizes, { stroke: band.colour, fill: band.colour })),
        ...footprint.map(dashed),
      ],
      cursor: { y: false, points: { show: false }, drag: { setScale: false }, bind: { dblclick: () => null } },
      hooks: {
        draw: [(plot) => Chart.annotate(plot, memory, withLimit)],
        setSize: [() => requestAnimationFrame(() => this.select(...this.range))],
        setSelect: [(plot) => this.dragged(plot)],
      },
    };
    this.plot?.destroy();
    this.axis = axis;
    this.plot = new uPlot(options, [axis, ...tops, ...footprint.map(([, sizes]) => sizes)], byId("chart"));
    const ending = memory.failure ? `, until ${memory.failure}` : "";
    byId("chart").ariaLabel = `${memory.name} by ${unit}${ending}. The table below has the numbers.`;
  }

  static annotate(plot, memory, withLimit) {
    const { ctx, bbox } = plot;
    const [right, bottom, pixel] = [bbox.left + bbox.width, bbox.top + bbox.height, devicePixelRatio];
    ctx.save();
    ctx.setLineDash([]);
    Object.assign(ctx, { fillStyle: colour("bad"), font: `600 ${12 * pixel}px system-ui, sans-serif` });
    if (withLimit) {
      const y = plot.valToPos(memory.limit, "y", true);
      ctx.fillRect(bbox.left, y - pixel, bbox.width, 2 * pixel);
      Object.assign(ctx, { textAlign: "left", textBaseline: "bottom" });
      ctx.fillText(`limit ${bytes(memory.limit)}`, bbox.left + 6 * pixel, y - 3 * pixel);
    }
    if (memory.failure) {
      ctx.fillRect(right - 3 * pixel, bbox.top, 3 * pixel, bottom - bbox.top);
      Object.assign(ctx, { textAlign: "right", textBaseline: "top" });
      ctx.fillText(memory.failure, right - 8 * pixel, bbox.top);
    }
    ctx.restore();
  }

  dragged(plot) {
    const { left, width } = plot.select;
    const [from, to] = [plot.posToIdx(left), plot.posToIdx(left + width)];
    if (from < to) this.onRange(from, to);
    else this.select(...this.range);
  }

  select(from, to) {
    this.range = [from, to];
    const [left, right] = this.range.map((index) => this.plot.valToPos(this.axis[index], "x"));
    this.plot.setSelect({ left, width: right - left, top: 0, height: this.plot.over.clientHeight }, false);
  }
}
