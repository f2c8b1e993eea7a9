// One memory of one process from start to end, by the clock, with its phases, its peak and any failure.
"use strict";

const OVERVIEW_HEIGHT = 170;

class Overview {
  constructor() {
    followWidth(byId("overview"), OVERVIEW_HEIGHT, () => this.plot);
  }

  show({ phases, memories, failure }, memory) {
    this.plot?.destroy();
    this.plot = null;
    const points = memories[memory] ?? [];
    byId("whole").hidden = points.length < 2;
    if (points.length < 2) return;
    const peak = points.reduce((highest, point) => (point[1] > highest[1] ? point : highest));
    const end = Math.max(points.at(-1)[0], ...phases.map((phase) => phase.ended));
    const start = Math.min(points[0][0], ...phases.map((phase) => phase.began));
    const failed = failure?.[0] === memory ? failure[1] : null;
    const reserved = Math.max(...points.map((point) => point[2] ?? 0));
    // Nothing is known between two readings, and a slope would suggest a slow change.
    const line = (style) => ({ width: 2, points: { show: false }, spanGaps: true, paths: uPlot.paths.stepped({ align: 1 }), ...style });
    const options = {
      width: byId("overview").clientWidth,
      height: OVERVIEW_HEIGHT,
      legend: { live: false },
      cursor: { show: false },
      scales: { x: { time: false, range: [start, end] }, y: { range: [0, Math.max(peak[1], reserved, 1024) * 1.6] } },
      axes: [{ ...axisStyle(), size: 30, space: 90, values: (_plot, ticks) => ticks.map((tick) => `${tick} s`) }, bytesAxis()],
      series: [
        {},
        line({ label: "live", stroke: colour("band-1") }),
        ...(reserved ? [line({ label: "reserved", stroke: colour("text"), dash: [6, 4] })] : []),
      ],
      hooks: {
        drawAxes: [(plot) => Overview.shade(plot, phases)],
        draw: [(plot) => Overview.mark(plot, peak), (plot) => failed === null || Overview.markFailure(plot, failed)],
      },
    };
    const columns = options.series.map((_, column) => points.map((point) => point[column]));
    this.plot = new uPlot(options, columns, byId("overview"));
    byId("whole-title").textContent = `${memory} over the whole job, with its phases and its peak`;
    const told = phases.map(({ label, leaks }) => `${label}${leaks ? ", leaks" : ""}`);
    byId("phases").replaceChildren(...told.map((text, i) => element("li", { className: phases[i].leaks ? "leaks" : "" }, text)));
    const ending = failed === null ? "" : ` Out of memory at ${grouped(failed)} s.`;
    byId("overview").ariaLabel = `Phases: ${told.join("; ") || "none"}. Peak: ${bytes(peak[1])}.${ending}`;
  }

  static shade(plot, phases) {
    const { ctx, bbox } = plot;
    for (const [index, { began, ended, leaks }] of phases.entries()) {
      const [left, right] = [began, ended].map((seconds) => plot.valToPos(seconds, "x", true));
      ctx.save();
      ctx.beginPath();
      ctx.rect(left, bbox.top, Math.max(right - left - devicePixelRatio, devicePixelRatio), bbox.height);
      ctx.clip();
      ctx.fillStyle = colour(leaks ? "leaking" : "selected");
      ctx.fill();
      Object.assign(ctx, { fillStyle: colour(leaks ? "bad" : "quiet"), font: labelFont() });
      Object.assign(ctx, { textAlign: "left", textBaseline: "top" });
      // A short phase has no room for its name, which is in the list below.
      ctx.fillText(index + 1, left + 5 * devicePixelRatio, bbox.top + 4 * devicePixelRatio);
      ctx.restore();
    }
  }

  static markFailure(plot, seconds) {
    const { ctx, bbox } = plot;
    const [x, pixel] = [plot.valToPos(seconds, "x", true), devicePixelRatio];
    const side = x > bbox.left + bbox.width / 2 ? -1 : 1;
    ctx.save();
    Object.assign(ctx, { fillStyle: colour("bad"), font: labelFont(), textAlign: side < 0 ? "right" : "left", textBaseline: "top" });
    ctx.fillRect(x - pixel, bbox.top, 2 * pixel, bbox.height);
    ctx.fillText("out of memory", x + side * 6 * pixel, bbox.top + 4 * pixel);
    ctx.restore();
  }

  static mark(plot, [seconds, size]) {
    const { ctx, bbox } = plot;
    const [x, y] = [plot.valToPos(seconds, "x", true), plot.valToPos(size, "y", true)];
    const textAlign = x > bbox.left + bbox.width / 2 ? "right" : "left";
    ctx.save();
    Object.assign(ctx, { fillStyle: colour("text"), font: labelFont(), textAlign, textBaseline: "bottom" });
    ctx.beginPath();
    ctx.arc(x, y, 4 * devicePixelRatio, 0, 2 * Math.PI);
    ctx.fill();
    ctx.fillText(`peak ${bytes(size)}`, x, y - 6 * devicePixelRatio);
    ctx.restore();
  }
}
