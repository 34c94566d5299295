// Say whether the page is live and, if it is not, since when and why.

import { prose } from "./commands.js";
import { byId, draw, element } from "./dom.js";
import { clock } from "./format.js";

const GRACE_MS = 4000; // An answer may be this late before the page counts as stale.

function staleness(feed, isPaused) {
  if (feed.error) return feed.error;
  if (isPaused) return Date.now() > feed.dueAt && "updates are paused while text is selected";
  return Date.now() > feed.dueAt + GRACE_MS && "waiting for the daemon's answer; if this lasts, run `broker doctor`";
}

// `shown` is the overview on the page, and `feed` brings the next one.
export function drawFreshness(shown, feed, isPaused) {
  const cause = staleness(feed, isPaused);
  const time = shown && clock(shown.jobs.now, true);
  const heading = cause && element("b", "", time ? `Stale since ${time}: ` : "Nothing to show: ");
  const problem = cause || shown?.status.problem;
  const [word, colour] = cause ? ["stale", "down"] : ["live", "up"];
  document.body.classList.toggle("stale", Boolean(cause));
  draw(byId("updated"), time && element("span", `dot ${colour}`, `${word} · ${time}`));
  draw(byId("problem"), problem && element("p", "", heading, prose(problem)));
}
