// Draw what an opened row shows: why it waits or failed, what it used, and the commands that apply to it.

import { chosen, link, query } from "./address.js";
import { prose, step } from "./commands.js";
import { element } from "./dom.js";
import { failureDetail } from "./failures.js";
import { clock, counted, day, sum } from "./format.js";
import { stateLinks } from "./states.js";
import { resourceUse } from "./use.js";
import { explanation } from "./why.js";

const MOST_SUMMED_UNASKED = 2000; // The daemon reads every ended job of an array to sum up their use.
const UNFINISHED = ["waiting", "held", "staging-in", "queued", "running", "suspended"];

// A step applies if the row has a job in one of its states. Some steps take only one job.
const STEPS = [
  { states: ["running"], advice: "Follow its output", verb: "logs -f", single: true },
  { states: ["running"], advice: "List its files", verb: "ls", single: true },
  { states: ["running"], advice: "Open a shell in it", verb: "shell", single: true },
  { states: ["done"], advice: "Read its output", verb: "logs", single: true },
  { states: ["failed"], advice: "Read its whole log", verb: "logs --stderr", single: true },
  { states: ["held"], advice: "Let it start", verb: "release" },
  { states: ["suspended"], advice: "Let it go on", verb: "resume" },
  { states: ["cancelled"], advice: "Run it again", verb: "retry", single: true },
  { states: UNFINISHED, advice: "Cancel it", verb: "cancel" },
];

export const countsOf = (row) => row.counts ?? { [row.state]: 1 };

const endedOf = (row) => (countsOf(row).done ?? 0) + (countsOf(row).failed ?? 0);

const isSummed = (row) => endedOf(row) <= MOST_SUMMED_UNASKED || chosen().use === row.id;

export function diagnosisPath(row) {
  return endedOf(row) && `diagnosis?${query({ id: row.id, failures_only: !isSummed(row) })}`;
}

// `why` and `diagnosis` are feeds, which may not have been answered yet.
export function detail(row, why, diagnosis) {
  const { failures = [], use } = diagnosis.value ?? {};
  const submitted = row.timelines[0][0][1];
  const labels = Object.entries(row.labels).map(([key, value]) => element("code", "label", `${key}=${value}`));
  return element(
    "div",
    "detail",
    row.counts && members(row),
    [why.error, diagnosis.error].map((error) => error && element("p", "notice", prose(error))),
    why.value && explanation(why.value, row),
    failureDetail(failures),
    use && resourceUse(use),
    !isSummed(row) && element("p", "", link({ ...chosen(), use: row.id }, {}, "Sum up what its jobs used")),
    element("div", "steps", steps(row)),
    element("p", "facts faint small", `Submitted by ${row.owner} on ${day(submitted)} at ${clock(submitted)}`, labels),
  );
}

function members(row) {
  const scope = { array: row.id };
  const all = link(scope, { class: "chip" }, `List its ${counted(sum(Object.values(row.counts)), "job")}`);
  return element("nav", { class: "chips", "aria-label": "Its jobs" }, all, stateLinks(row.counts, scope));
}

function steps(row) {
  const applies = ({ states, single }) => !(single && row.counts) && states.some((state) => countsOf(row)[state]);
  return STEPS.filter(applies).map(({ advice, verb }) => step(advice, `broker ${verb} ${row.id}`));
}
