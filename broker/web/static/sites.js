// Draw a card for each site.

import { duration, element, number, prose } from "./parts.js";

const EXPIRY_NOTICE_S = 86400;

export function siteCard(site, now) {
  const system = site.scheduler === "direct" ? "plain host" : [site.scheduler, site.version].join(" ");
  return element(
    "article",
    `card site ${site.state}`,
    element("div", "between", element("h2", "", site.name), element("span", "dot", site.state)),
    element("p", "faint clipped", system.trim() || "scheduler unknown", site.gpus && ` · ${site.gpus} GPUs`),
    ...load(site),
    element(
      "div",
      "figures",
      figure(site.running, "running"),
      figure(site.queued, "queued"),
      site.scheduler !== "direct" && figure(site.pending_jobs, "pending in all"),
    ),
    notice(site, now),
  );
}

function load(site) {
  if (!site.cpus) return [element("div", "meter"), element("p", "faint", "no CPUs known to be up")];
  const share = `${Math.round(100 * (1 - site.free_cpus / site.cpus))}%`;
  const used = element("div", "");
  used.style.width = share;
  const free = `${number(site.free_cpus)} of ${number(site.cpus)} CPUs free`;
  const aside = site.state === "up" ? `${share} busy` : `${duration(site.age_s)} ago`;
  return [
    element("div", "meter", used),
    element("p", "between", element("span", "", free), element("span", "faint", aside)),
  ];
}

function figure(value, meaning) {
  return value !== null && element("span", "faint", element("b", "", number(value)), ` ${meaning}`);
}

function notice(site, now) {
  const left = Date.parse(site.credentials_expire_at) / 1000 - now;
  const expiry = left > 0 && left < EXPIRY_NOTICE_S && `its certificate expires in ${duration(left)}`;
  return (site.reason || expiry) && element("p", "notice", ...prose(site.reason || expiry));
}
