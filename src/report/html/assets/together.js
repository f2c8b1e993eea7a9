// A process and its workers as one, which is what the headline's rate is of.
"use strict";

/** Each counts with its latest dump, and no longer once it has missed this many of the others'. */
const MISSED_POINTS = 4;

function together(leader, workers) {
  const members = [leader, ...workers];
  // Until the first worker has a dump, the sum would only show them starting.
  const first = Math.min(...workers.map(({ axis }) => axis[0]));
  const axis = [...new Set(workers.flatMap((worker) => worker.axis))].filter((x) => x >= first).sort((a, b) => a - b);
  const memories = new Map();
  for (const member of members) {
    const places = member.axis.map((x) => axis.findIndex((shared) => shared >= x));
    const gone = places.at(-1) < 0 ? axis.length : places.at(-1) + MISSED_POINTS;
    for (const { name, limit, failure, sites } of member.memories) {
      if (!memories.has(name)) memories.set(name, { name, limit, failure, footprint: null, sizes: [], sites: [] });
      for (const site of sites) {
        const steps = [];
        for (let i = 0; i < site.steps.length && places[site.steps[i]] >= 0; i += 2)
          steps.push(places[site.steps[i]], site.steps[i + 1]);
        if (member !== leader && gone < axis.length) steps.push(gone, -sizeAt({ steps }, gone));
        memories.get(name).sites.push({ ...site, steps });
      }
    }
  }
  return {
    ...leader,
    label: `${leader.label.replace(/, leaks$/, "")} with its ${workers.length > 1 ? `${workers.length} workers` : "worker"}`,
    axis,
    baseline: Math.min(1, axis.length - 2),
    overview: { phases: [], memories: {} },
    memories: [...memories.values()],
  };
}

/** Adds one for each process that has workers, and gives the index to show first. */
function addTogether() {
  const [lead] = data.lead;
  let first = lead;
  for (const [index, leader] of [...data.processes].entries()) {
    const workers = data.processes.filter(({ serves, axis }) => serves === index && axis.length > 1);
    if (!workers.length) continue;
    if (data.together && [lead, data.processes[lead].serves].includes(index)) first = data.processes.length;
    data.processes.push(together(leader, workers));
  }
  return first;
}
