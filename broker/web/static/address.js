// Keep the reader's choices in the address, so that a reload, a bookmark and the Back button all work.

import { element } from "./dom.js";

export const chosen = () => Object.fromEntries(new URLSearchParams(location.search));

export const query = (choices) => new URLSearchParams(Object.entries(choices).filter(([, value]) => value));

// Only these choices change what the daemon is asked for.
export function search() {
  const { text, state, site, array, start } = chosen();
  return { text, state, site, array, start };
}

export const link = (choices, attributes, ...children) =>
  element("a", { ...attributes, href: `?${query({ period: chosen().period, ...choices })}` }, ...children);

// A link to one job also opens it. A job of an array is shown within that array.
export function jobLink(id) {
  const array = id.includes(".") && id.split(".")[0];
  return link({ array, text: array && id, start: !array && id, open: id }, {}, id);
}
