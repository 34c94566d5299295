// Draw the rows of jobs against one time axis. A period is {start, end}, in seconds.

import { clock, day, duration, element, number, prose } from "./parts.js";

const DAY_S = 86400;
const STEPS_S = [5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 43200, DAY_S, 7 * DAY_S];
const MOST_TICKS = 8;
const WIDTH = 1000;
const THINNEST = 2; // A job of one second must still show in a week.

const position = (time, { start, end }) => WIDTH * Math.min(Math.max((time - start) / (end - start), 0), 1);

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
  return ticks(period).map(({ time, label }) => {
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

// Each state is one SVG path, however many jobs an array has. Each job is one line of the chart.
function chart(timelines, period) {
  const outlines = { waiting: "", queued: "" };
  timelines.forEach((timeline, line) => {
    for (const [state, start, end] of timeline) {
      if ((end ?? period.end) < period.start) continue;
      const left = Math.min(position(start, period), WIDTH - THINNEST);
      const width = Math.max(position(end ?? period.end, period) - left, THINNEST).toFixed(1);
      outlines[state] = `${outlines[state] ?? ""}M${left.toFixed(1)} ${line}h${width}v1h-${width}z`;
    }
  });
  const svg = shape("svg", { viewBox: `0 0 ${WIDTH} ${timelines.length}`, preserveAspectRatio: "none" });
  svg.append(...Object.entries(outlines).map(([state, d]) => shape("path", { class: state, d })));
  const lines = ticks(period).map(({ time }) => `M${position(time, period)} 0v1`);
  const grid = shape("svg", { class: "grid", viewBox: `0 0 ${WIDTH} 1`, preserveAspectRatio: "none" });
  grid.append(shape("path", { d: lines.join("") }));
  return element("div", timelines.length > 1 ? "chart many" : "chart", grid, svg);
}

function progress(row, now) {
  if (row.counts) {
    const size = Object.values(row.counts).reduce((sum, count) => sum + count);
    const failed = row.counts.failed ? `, ${number(row.counts.failed)} failed` : "";
    return `${number(row.counts.done ?? 0)} of ${number(size)} done${failed}`;
  }
  const [, since, until] = row.timelines[0].at(-1);
  return duration((until ?? now) - since);
}

export function jobRow(row, period, now) {
  const name = element("p", "clipped", element("span", "id faint", row.id), element("b", "", row.name));
  name.title = row.name;
  const summary = element(
    "summary",
    "row",
    element("div", "", name, element("p", "place faint clipped", row.place)),
    element("div", "", element("p", `dot ${row.state}`, row.state), element("p", "progress faint", progress(row, now))),
    element(
      "div",
      "life",
      chart(row.timelines, period),
      row.state !== "done" && row.reason && element("p", "reason clipped", ...prose(row.reason)),
    ),
  );
  const details = element("details", "", summary, element("div", "why"));
  details.dataset.id = row.id;
  return details;
}

export function explanation(why) {
  const verdicts = why.verdicts.map((verdict) =>
    element(
      "tr",
      "",
      element("td", "", [verdict.site, verdict.queue].filter(Boolean).join("/")),
      element("td", "", element("span", `dot ${verdict.fit}`, verdict.fit)),
      element("td", "", verdict.reason, verdict.expected_wait_s >= 1 && `; about ${duration(verdict.expected_wait_s)}`),
    ),
  );
  return [
    element("p", "", ...prose(why.reason ?? `It is ${why.state}.`)),
    why.scheduler_reason && element("p", "", `The scheduler says: ${why.scheduler_reason}`),
    verdicts.length && element("table", "", ...verdicts),
  ].filter(Boolean);
}
