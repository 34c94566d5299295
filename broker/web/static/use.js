// Draw what jobs used, beside what they asked for.

import { element } from "./dom.js";
import { counted, duration, size } from "./format.js";

export function resourceUse(use) {
  const busy = use.cpu_efficiency !== null && `${Math.round(100 * use.cpu_efficiency)}% of `;
  return [
    element("h3", "", use.jobs > 1 ? `What ${counted(use.jobs, "job")} used` : "What it used"),
    element(
      "dl",
      "use",
      measure("Peak memory", use.peak_memory_bytes, size, asked(use.asked_memory_bytes, size)),
      measure("Run time", use.walltime_s, duration, asked(use.asked_walltime_s, duration)),
      measure("CPU time", use.cpu_seconds, duration, [busy, counted(use.asked_cpus, "CPU")]),
    ),
  ];
}

const asked = (amount, format) => (amount ? `${format(amount)} asked for` : "no limit asked for");

function measure(name, spread, format, aside) {
  if (!spread) return null;
  const [least, median, most] = [spread.least, spread.median, spread.most].map(format);
  const range = least === most ? most : `${least} to ${most}`;
  return element(
    "div",
    "",
    element("dt", "faint small", name),
    element("dd", "", element("b", "", range), least !== most && `, median ${median}`),
    element("dd", "faint small", aside),
  );
}
