// One memory over iterations, stacked by line, with its limit and the failure that ended the job.
"use strict";

const BANDS = 6;
const MOST_FOOTPRINT = 2;
const CHART_HEIGHT = 300;

class Chart {
  /** `onRange` gets the indexes of the two points that a drag spans, and nothing after a mere click. */
  constructor(onRange) {
    this.onRange = onRange;
    followWidth(byId("chart"), CHART_HEIGHT, () => this.plot);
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
    const wholeSteps = [1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8].flatMap((power) => [power, 2 * power, 5 * power]);
    const [first, last] = [axis[0], axis.at(-1)];
    const options = {
      width: byId("chart").clientWidth,
      height: CHART_HEIGHT,
      scales: {
        x: { time: false, range: [first, memory.failure ? last + (last - first) / 25 : last] },
        y: { range: (_plot, _low, high) => [0, Math.max(high, withLimit ? memory.limit : 0, 1024) * 1.1] },
      },
      axes: [{ ...axisStyle(), size: 30, incrs: unit === "second" ? undefined : wholeSteps }, bytesAxis()],
      series: [
        { label: unit, value: (_plot, _value, _series, index) => grouped(axis[at(index)]) },
        ...bands.map((band) => series(band.key, band.sizes, { stroke: band.colour, fill: band.colour })),
        ...footprint.map(dashed),
      ],
      cursor: { y: false, points: { show: false }, bind: { mousedown: () => null, dblclick: () => null } },
      hooks: {
        draw: [(plot) => Chart.annotate(plot, memory, withLimit)],
        setSize: [() => requestAnimationFrame(() => this.select(...this.range))],
      },
    };
    this.plot?.destroy();
    this.axis = axis;
    this.plot = new uPlot(options, [axis, ...tops, ...footprint.map(([, sizes]) => sizes)], byId("chart"));
    this.plot.over.onpointerdown = (event) => this.drag(event);
    const ending = memory.failure ? `, until ${memory.failure}` : "";
    byId("chart").ariaLabel = `${memory.name} by ${unit}${ending}. The table below has the numbers.`;
  }

  static annotate(plot, memory, withLimit) {
    const { ctx, bbox } = plot;
    const [right, bottom, pixel] = [bbox.left + bbox.width, bbox.top + bbox.height, devicePixelRatio];
    ctx.save();
    ctx.setLineDash([]);
    Object.assign(ctx, { fillStyle: colour("bad"), font: labelFont() });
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

  /** uPlot's own dragging knows only the mouse. */
  drag(start) {
    const { over } = this.plot;
    const at = ({ clientX }) => Math.min(Math.max(clientX - over.getBoundingClientRect().left, 0), over.clientWidth);
    const span = (event) => [at(start), at(event)].sort((a, b) => a - b);
    const end = (finish) => (event) => {
      over.onpointermove = over.onpointerup = over.onpointercancel = null;
      finish(event);
    };
    over.setPointerCapture(start.pointerId);
    over.onpointermove = (event) => this.shade(...span(event));
    over.onpointercancel = end(() => this.select(...this.range));
    over.onpointerup = end((event) => {
      const [from, to] = span(event).map((position) => this.plot.posToIdx(position));
      if (from < to) this.onRange(from, to);
      else this.onRange();
    });
  }

  select(from, to) {
    this.range = [from, to];
    this.shade(...this.range.map((index) => this.plot.valToPos(this.axis[index], "x")));
  }

  shade(left, right) {
    this.plot.setSelect({ left, width: right - left, top: 0, height: this.plot.over.clientHeight }, false);
  }
}
