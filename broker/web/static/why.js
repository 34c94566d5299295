// Draw all that `broker why` says of a job that has not started.

import { prose } from "./commands.js";
import { element } from "./dom.js";
import { clock, duration, number, size, sum } from "./format.js";

// The row already shows its own state and reason, but not those of an array's next job.
export function explanation(why, row) {
  const matchedAt = why.matched_at && clock(Date.parse(why.matched_at) / 1000, true);
  return [
    why.id !== row.id && element("p", "", `Job ${why.id} is ${why.state}`, why.reason && [": ", prose(why.reason)]),
    why.ahead && element("p", "", placeInLine(why.ahead)),
    why.scheduler_reason && element("p", "", `The scheduler says: ${why.scheduler_reason}`),
    why.advice.length && [
      element("h3", "", "What would help"),
      element("ul", "advice", why.advice.map((line) => element("li", "", prose(line)))),
    ],
    why.verdicts.length && [
      element("h3", "", `As matched at ${matchedAt} by ${why.policy}, for which the lowest score wins`),
      element("ul", "verdicts", why.verdicts.map(verdict)),
    ],
  ];
}

function placeInLine({ own, others }) {
  if (!own && !others) return "It is next in line at the gateway.";
  const parts = [own && `${number(own)} of yours`, others && `${number(others)} with more of their fair share left`];
  const whose = parts.filter(Boolean).join(" and ");
  return `It is number ${number(own + others + 1)} in line at the gateway, after ${whose}.`;
}

function verdict({ site, queue, fit, reason, expected_wait_s, missing_bytes, transfer_s, rank, score }) {
  const figures = [
    expected_wait_s >= 1 && `wait about ${duration(expected_wait_s)}`,
    missing_bytes && `lacks ${size(missing_bytes)} (${duration(transfer_s)})`,
    rank !== null && `rank ${rank}`,
    scoreOf(Object.entries(score)),
  ].filter(Boolean);
  return element(
    "li",
    "",
    element("b", "", [site, queue].filter(Boolean).join("/")),
    element("span", `dot ${fit}`, fit),
    element("div", "", element("p", "", prose(reason)), element("p", "faint small", figures.join(" · "))),
  );
}

function scoreOf(parts) {
  const figure = (value) => +value.toFixed(Math.abs(value) >= 100 ? 0 : 2);
  const terms = parts.map(([name, part]) => `${name} ${figure(part)}`).join(" + ");
  return terms && `score ${figure(sum(parts.map(([, part]) => part)))} = ${terms}`;
}
