// Draw the row of a job or an array, and the links to other pages of rows.

import { link, search } from "./address.js";
import { chart } from "./chart.js";
import { plainProse, prose } from "./commands.js";
import { element } from "./dom.js";
import { counted, duration, number, sum } from "./format.js";

const aside = (kind, text) => element("p", `${kind} faint small`, text);

// A row is open if it has a `detail`.
export function jobRow(row, period, now, detail) {
  const title = [element("span", "id faint", row.id), element("b", "name", row.name)];
  const reason = row.state !== "done" && row.reason && aside("reason", plainProse(row.reason));
  const summary = element(
    "summary",
    "row",
    element("div", "who", title, aside("place", row.place)),
    element("div", "", element("p", `dot ${row.state}`, row.state), aside("progress", progress(row, now))),
    element("div", "life", chart(row.timelines, period), reason),
  );
  return element("details", { "data-key": row.id, open: Boolean(detail) }, summary, detail);
}

function progress({ counts, state, timelines, legs, ran_s }, now) {
  if (counts) {
    const failed = counts.failed && [", ", element("b", "count", `${number(counts.failed)} failed`)];
    return [`${number(counts.done ?? 0)} of ${number(sum(Object.values(counts)))} done`, failed];
  }
  const [, since, until] = timelines[0].at(-1);
  if (legs) return `${until ? counted(legs + 1, "leg") : `leg ${legs + 1}`}, ran ${duration(ran_s)} in all`;
  if (ran_s !== null) return `${state === "running" ? "for" : "ran"} ${duration(ran_s)}`;
  return !until && ["waiting", "staging-in", "queued"].includes(state) && `for ${duration(now - since)}`;
}

export function scope({ array }) {
  return array ? [link({}, {}, "Jobs"), ` › ${array.id} ${array.name}`] : "Jobs";
}

export function pages({ totals, array, rows, next }) {
  if (!Object.keys(totals).length) return element("p", "", prose("No jobs yet. Try `broker run -- hostname`"));
  const [first, further] = array ? ["First", "Next"] : ["Newest", "Older"];
  const turn = (name, start) => link({ ...search(), start }, { class: "chip", "data-key": name }, name);
  const { text, state, site, start } = search();
  const clear = (text || state || site) && link({ array: array?.id }, {}, "Clear the search");
  return [
    (clear || !rows.length) && element("p", "", !rows.length && "No job matches. ", clear),
    start && turn(first),
    next && turn(further, next),
  ];
}
