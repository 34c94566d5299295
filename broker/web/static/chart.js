// Draw the timelines of jobs against one time axis. A period is {start, end}, in seconds.

import { element } from "./dom.js";
import { clock, day } from "./format.js";

const DAY_S = 86400;
const STEPS_S = [5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 43200, DAY_S, 7 * DAY_S];
const SHORTEST_PERIOD_S = 30;
const MOST_TICKS = 8;
const WIDTH = 1000;
const THINNEST = 2; // A job of one second must still show in a week.
const THINNEST_CHART_PX = 10;
const THICKEST_CHART_PX = 44;

const position = (time, { start, end }) => WIDTH * Math.min(Math.max((time - start) / (end - start), 0), 1);

// Without a length, the period is just long enough for the rows.
export function periodOf(rows, now, length) {
  if (length > 0 || !rows.length) return { start: now - (length > 0 ? length : 3600), end: now };
  const timelines = rows.flatMap((row) => row.timelines);
  const end = Math.max(...timelines.map((timeline) => timeline.at(-1)[2] ?? now));
  return { start: Math.min(end - SHORTEST_PERIOD_S, ...timelines.map((timeline) => timeline[0][1])), end };
}

function ticks({ start, end }) {
  const least = (end - start) / MOST_TICKS;
  const step = STEPS_S.find((each) => each >= least) ?? Math.ceil(least / DAY_S) * DAY_S;
  const zone = new Date(end * 1000).getTimezoneOffset() * 60;
  const found = [];
  for (let time = Math.ceil((start - zone) / step) * step + zone; time < end; time += step) {
    found.push({ time, label: (time - zone) % DAY_S ? clock(time, step < 60) : day(time) });
  }
  return found;
}

export function axis(period) {
  const fits = ({ time }) => Math.abs(position(time, period) - WIDTH / 2) < 0.47 * WIDTH;
  return ticks(period).filter(fits).map(({ time, label }) => {
    const tick = element("span", "", label);
    tick.style.left = `${(100 * position(time, period)) / WIDTH}%`;
    return tick;
  });
}

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// Each phase is one SVG path, however many jobs an array has. Each job is one line of the chart.
export function chart(timelines, period) {
  const outlines = { waiting: "", queued: "" };
  timelines.forEach((timeline, line) => {
    for (const [phase, start, end] of timeline) {
      if ((end ?? period.end) < period.start) continue;
      const left = Math.min(position(start, period), WIDTH - THINNEST);
      const width = Math.max(position(end ?? period.end, period) - left, THINNEST).toFixed(1);
      outlines[phase] = `${outlines[phase] ?? ""}M${left.toFixed(1)} ${line}h${width}v1h-${width}z`;
    }
  });
  const svg = shape("svg", { viewBox: `0 0 ${WIDTH} ${timelines.length}`, preserveAspectRatio: "none" });
  const { failed = "", ...others } = outlines; // Failures are drawn last, so that they lie on top.
  for (const [phase, d] of Object.entries({ ...others, failed })) if (d) svg.append(shape("path", { class: phase, d }));
  const lines = ticks(period).map(({ time }) => `M${position(time, period)} 0v1`);
  const grid = shape("svg", { class: "grid", viewBox: `0 0 ${WIDTH} 1`, preserveAspectRatio: "none" });
  grid.append(shape("path", { d: lines.join("") }));
  svg.style.height = `${Math.min(Math.max(3 * timelines.length, THINNEST_CHART_PX), THICKEST_CHART_PX)}px`;
  return element("div", { class: "chart", "aria-hidden": "true" }, grid, svg);
}
