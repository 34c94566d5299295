// Draw failures, grouped by their cause, each with the end of its standard error and the command that mends it.

import { jobLink } from "./address.js";
import { prose, step } from "./commands.js";
import { element } from "./dom.js";
import { counted, number, sum } from "./format.js";

const MOST_NAMED = 8;
const MOST_IN_SUMMARY = 3;
const MOST_IN_DETAIL = 20;
const LINES_IN_SUMMARY = 2;

export function failureSummary(failures) {
  const failed = sum(failures.map((each) => each.count));
  const heading = element("h3", "", `${number(failed)} of these jobs failed`);
  return failed && [heading, groups(failures, MOST_IN_SUMMARY, LINES_IN_SUMMARY)];
}

export const failureDetail = (failures) => groups(failures, MOST_IN_DETAIL, Infinity);

function groups(failures, most, lines) {
  const rest = failures.slice(most);
  const others = `${counted(sum(rest.map((each) => each.count)), "more job")} failed in other ways, such as `;
  return [
    failures.slice(0, most).map((failure) => group(failure, lines)),
    rest.length && element("p", "others faint", others, list(rest.map((each) => each.jobs[0]))),
  ];
}

function group({ count, jobs, reason, stderr, advice, remedy }, lines) {
  const more = count > MOST_NAMED && ` and ${number(count - MOST_NAMED)} more`;
  return element(
    "div",
    "failure",
    element(
      "div",
      "",
      element("p", "", element("b", "", prose(reason))),
      element("p", "faint small", element("b", "count", counted(count, "job")), ": ", list(jobs), more),
    ),
    stderr.length && element("pre", { title: `The end of job ${jobs[0]}'s log` }, stderr.slice(-lines).join("\n")),
    step(advice, remedy),
  );
}

const list = (ids) => ids.slice(0, MOST_NAMED).map((id, at) => [at && ", ", jobLink(id)]);
