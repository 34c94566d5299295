// Turn clicks, keys and the search form into changes of the address.

import { chosen, query } from "./address.js";
import { copy } from "./commands.js";
import { byId, draw, element } from "./dom.js";
import { STATES } from "./states.js";

const TYPING_MS = 250;

const form = byId("search");

function drawOptions(name, any, values) {
  const offered = [...new Set([...values, chosen()[name]])].filter(Boolean);
  draw(form.elements[name], new Option(any, ""), offered.map((value) => element("option", {}, value)));
  form.elements[name].value = chosen()[name] ?? "";
}

export function drawChoices(sites) {
  drawOptions("state", "Any state", ["unfinished", ...STATES]);
  drawOptions("site", "Any site", sites);
}

export function listen(onChange) {
  let typing;

  function fillForm() {
    for (const field of form.elements) field.value = chosen()[field.name] ?? "";
  }

  function go(address, method) {
    clearTimeout(typing);
    history[method](null, "", address);
    onChange();
  }

  const change = (choices) => go(`?${query({ ...chosen(), ...choices })}`, "replaceState");
  const toggle = (row) => change({ open: !row.open && row.dataset.key });
  const submit = () => change({ ...Object.fromEntries(new FormData(form)), start: null, open: null });

  function follow(link) {
    const { start, array } = chosen();
    go(link.href, "pushState");
    fillForm();
    // The link itself may be about to vanish, and the rows that it leads to may be out of sight.
    if (start !== chosen().start || array !== chosen().array || link.closest("#failures, #sites, .detail")) {
      byId("scope").focus({ preventScroll: true });
      byId("jobs").scrollIntoView();
    }
  }

  document.addEventListener("click", (event) => {
    const target = event.target.closest("a, summary, .command");
    if (!target || (target.href && (event.ctrlKey || event.metaKey || event.shiftKey))) return;
    event.preventDefault();
    if (target.href) follow(target);
    else if (target.matches(".command")) copy(target);
    // A drag that selects a job's name also ends in a click.
    else if (!event.detail || getSelection().isCollapsed) toggle(target.parentNode);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === form.elements.text) return;
    event.preventDefault();
    form.elements.text.focus();
  });
  form.addEventListener("input", ({ target }) => {
    clearTimeout(typing);
    if (target.name === "text") typing = setTimeout(submit, TYPING_MS);
    else if (target.name === "period") change({ period: target.value });
    else submit();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  addEventListener("popstate", () => {
    fillForm();
    onChange();
  });
  fillForm();
}
