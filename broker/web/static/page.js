// Poll the overview, and draw the jobs that match the reader's filters.

import { clock, element, number, prose } from "./parts.js";
import { siteCard } from "./sites.js";
import { axis, explanation, jobRow } from "./timeline.js";

const PAGE = 100;
const REFRESH_MS = 3000;
const SLOWEST_REFRESH_MS = 30000;
const SHORTEST_PERIOD_S = 30;
const TOTALS = ["running", "queued", "waiting", "held", "done", "failed"];

const byId = (id) => document.getElementById(id);
const view = byId("view").elements;
const countsOf = (row) => row.counts ?? { [row.state]: 1 };
const WHICH = {
  all: () => true,
  unfinished: (row) => row.ended_at === null,
  waiting: (row) => ["waiting", "queued", "held"].some((state) => countsOf(row)[state]),
  failed: (row) => countsOf(row).failed,
};

let overview;
let wanted = PAGE;

async function ask(path) {
  const reply = await fetch(path).catch(() => null);
  if (!reply || reply.status === 403) throw new Error("`broker web` has ended; start it, and open its new address");
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.message);
  return body;
}

function complain(problem) {
  byId("problem").replaceChildren(...prose(problem ?? ""));
  byId("problem").hidden = !problem;
}

function drawSummary() {
  const totals = TOTALS.map((state) => {
    const total = overview.rows.reduce((sum, row) => sum + (countsOf(row)[state] ?? 0), 0);
    return total && element("span", `dot ${state}`, element("b", "", number(total)), ` ${state}`);
  });
  byId("totals").replaceChildren(...totals.filter(Boolean));
  byId("updated").textContent = `as of ${clock(overview.now, true)}`;
  byId("sites").replaceChildren(...overview.sites.map((site) => siteCard(site, overview.now)));
}

function isAskedFor(row) {
  const text = `${row.id} ${row.name} ${row.place}`.toLowerCase();
  const inPeriod = !+view.period.value || (row.ended_at ?? Infinity) > overview.now - view.period.value;
  return inPeriod && WHICH[view.which.value](row) && text.includes(view.search.value.trim().toLowerCase());
}

function periodOf(rows) {
  const { now } = overview;
  if (+view.period.value || !rows.length) return { start: now - (+view.period.value || 3600), end: now };
  const end = Math.max(...rows.map((row) => row.ended_at ?? now));
  return { start: Math.min(end - SHORTEST_PERIOD_S, ...rows.map((row) => row.submitted_at)), end };
}

function drawJobs() {
  if (!overview) return;
  const found = overview.rows.filter(isAskedFor);
  const rows = found.slice(0, wanted);
  const period = periodOf(rows);
  byId("axis").replaceChildren(...axis(period));
  replaceRows(rows.map((row) => jobRow(row, period, overview.now)));
  const shown = `${number(rows.length)} of ${number(found.length)} shown.`;
  const none = overview.rows.length ? "No job matches." : "No jobs yet. Try `broker run -- hostname`.";
  const cut = overview.is_cut ? " `broker ps --all` has older ones." : "";
  byId("shown").replaceChildren(...prose((found.length ? shown : none) + cut));
  byId("more").hidden = rows.length === found.length;
}

// Open rows stay open and the focus stays put. Opening a row fetches a fresh explanation.
function replaceRows(rows) {
  const opened = new Map([...byId("rows").querySelectorAll("[open]")].map((row) => [row.dataset.id, row]));
  const focused = document.activeElement.closest("details")?.dataset.id;
  byId("rows").replaceChildren(...rows);
  for (const row of rows) {
    row.addEventListener("toggle", () => row.open && explain(row));
    if (row.dataset.id === focused) row.firstChild.focus({ preventScroll: true });
    if (opened.has(row.dataset.id)) {
      row.lastChild.replaceWith(opened.get(row.dataset.id).lastChild);
      row.open = true;
    }
  }
}

async function explain(row) {
  const place = row.lastChild;
  place.replaceChildren(...(await ask(`why/${row.dataset.id}`).then(explanation, (error) => [error.message])));
}

async function refresh() {
  const began = performance.now();
  // Drawing anew would drop a selection that is about to be copied.
  if (!overview || (!document.hidden && getSelection().isCollapsed)) {
    try {
      overview = await ask("overview");
      complain(overview.problem);
      drawSummary();
      drawJobs();
    } catch (error) {
      complain(error.message);
    }
  }
  // A daemon with many jobs is asked less often, so that the page takes about a tenth of its time.
  setTimeout(refresh, Math.min(Math.max(REFRESH_MS, 9 * (performance.now() - began)), SLOWEST_REFRESH_MS));
}

byId("view").addEventListener("submit", (event) => event.preventDefault());
byId("view").addEventListener("input", () => {
  wanted = PAGE;
  drawJobs();
});
byId("more").addEventListener("click", () => {
  wanted += PAGE;
  drawJobs();
});
refresh();
