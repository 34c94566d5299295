// Ask the daemon for what the address names, and draw its answers.

import { chosen, query, search } from "./address.js";
import { axis, periodOf } from "./chart.js";
import { drawChoices, listen } from "./controls.js";
import { countsOf, detail, diagnosisPath } from "./detail.js";
import { byId, draw } from "./dom.js";
import { failureSummary } from "./failures.js";
import { Feed } from "./feed.js";
import { drawFreshness } from "./freshness.js";
import { jobRow, pages, scope } from "./rows.js";
import { siteCard } from "./sites.js";
import { stateLinks } from "./states.js";

const TICK_MS = 500;

const [overview, failures, why, diagnosis] = Array.from({ length: 4 }, () => new Feed(refresh));
let shown = null; // This overview stays on the page until another has come.
let isOutdated = false; // An answer or a choice has yet to be drawn.

// A refresh could change a text that is about to be copied.
const isPaused = () => Boolean(shown) && !getSelection().isCollapsed;

// A job that is retried and fails again has the same counts as before, but it has ended later.
const versionOf = (row, count) => [row.id, count, row.counts ? row.state : row.timelines[0].at(-1)].join();

function ask() {
  const subject = `overview?${query(search())}`;
  overview.follow(subject, subject, Date.now());
  const { rows = [], array, now } = overview.value?.jobs ?? {};

  const failed = (array ? [array] : rows).filter((row) => countsOf(row).failed);
  const path = failed.length && `diagnosis?failures_only=true${failed.map((row) => `&id=${row.id}`).join("")}`;
  failures.follow(subject, path, failed.map((row) => versionOf(row, countsOf(row).failed)).join());

  const open = rows.find((row) => row.id === chosen().open);
  why.follow(open?.id, open?.pending && `why/${open.pending}`, now);
  const about = open && diagnosisPath(open);
  diagnosis.follow(about, about, open && versionOf(open, [countsOf(open).done, countsOf(open).failed]));
}

function drawOverview({ jobs, sites }) {
  const { open, period: length, array, state } = chosen();
  const period = periodOf(jobs.rows, jobs.now, +length);
  const rows = jobs.rows.map((row) => jobRow(row, period, jobs.now, row.id === open && detail(row, why, diagnosis)));
  draw(byId("totals"), stateLinks(jobs.totals, {}, !array && state));
  draw(byId("sites"), sites.map((site) => siteCard(site, jobs.now)));
  draw(byId("failures"), failureSummary(failures.value?.failures ?? []));
  draw(byId("scope"), scope(jobs));
  draw(byId("array"), jobs.array && stateLinks(jobs.array.counts, { array }, state));
  draw(byId("axis"), axis(period));
  draw(byId("rows"), rows);
  draw(byId("pages"), pages(jobs));
  drawChoices(sites.map((site) => site.name));
  byId("jobs").ariaBusy = !overview.value;
}

function tick() {
  if (!isPaused() && !(shown && document.hidden)) {
    ask();
    shown = overview.value ?? shown;
    if (shown && isOutdated) drawOverview(shown);
    isOutdated = false;
  }
  drawFreshness(shown, overview, isPaused());
}

function refresh() {
  isOutdated = true;
  tick();
}

listen(() => {
  if (isPaused()) getSelection().removeAllRanges();
  refresh();
});
document.addEventListener("visibilitychange", tick);
setInterval(tick, TICK_MS);
refresh();
