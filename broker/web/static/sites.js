// Draw a card for each site.

import { link } from "./address.js";
import { prose } from "./commands.js";
import { element } from "./dom.js";
import { duration, number } from "./format.js";

const EXPIRY_NOTICE_S = 86400;

export function siteCard(site, now) {
  const system = site.scheduler === "direct" ? "plain host" : [site.scheduler, site.version].join(" ");
  const note = site.reason || expiry(site, now);
  return element(
    "article",
    { class: `card site ${site.state} ${note ? "troubled" : ""}`, "data-key": site.name },
    element(
      "div",
      "between",
      element("h2", "", link({ site: site.name }, {}, site.name)),
      element("span", "dot", site.state),
    ),
    element("p", "system faint clipped", system.trim() || "scheduler unknown", site.gpus && ` · ${site.gpus} GPUs`),
    site.cpus && load(site),
    element(
      "div",
      "figures small",
      figure(site.running, "running"),
      figure(site.queued, "queued"),
      site.scheduler !== "direct" && figure(site.pending_jobs, "pending in all"),
    ),
    note && element("p", "notice small", prose(note)),
  );
}

function load(site) {
  const share = `${Math.round(100 * (1 - site.free_cpus / site.cpus))}%`;
  const used = element("div", "");
  used.style.width = share;
  const free = `${number(site.free_cpus)} of ${number(site.cpus)} CPUs free`;
  const aside = site.state === "up" ? `${share} busy` : `${duration(site.age_s)} ago`;
  return [
    element("div", "meter", used),
    element("p", "load between", element("span", "", free), element("span", "faint", aside)),
  ];
}

function figure(value, meaning) {
  return value !== null && element("span", "faint", element("b", "", number(value)), ` ${meaning}`);
}

function expiry(site, now) {
  const left = Date.parse(site.credentials_expire_at) / 1000 - now;
  return left > 0 && left < EXPIRY_NOTICE_S && `its certificate expires in ${duration(left)}`;
}
