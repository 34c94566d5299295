// Show counts of jobs by their state.

import { link } from "./address.js";
import { element } from "./dom.js";
import { number } from "./format.js";

export const STATES = [
  ...["running", "staging-out", "suspended", "queued", "staging-in", "waiting", "held"],
  ...["done", "failed", "cancelled"],
];

// Each count leads to its jobs, within the `scope` that was counted.
export function stateLinks(counts, scope, current) {
  return STATES.filter((state) => counts[state]).map((state) =>
    link(
      { ...scope, state: state !== current && state },
      { class: `chip dot ${state}`, "data-key": state, "aria-current": state === current },
      element("b", "", number(counts[state])),
      ` ${state}`,
    ),
  );
}
