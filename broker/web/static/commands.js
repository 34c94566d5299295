// Show commands so that one click or key copies them.

import { element } from "./dom.js";

const COPIED_MS = 1500;

// A line may wrap between its words, but not after the dashes of an option.
export function command(line) {
  const words = line.split(" ").map((word, at) => [at && " ", element("span", "word", word)]);
  const attributes = { class: "command", type: "button", "aria-label": `Copy ${line}` };
  return element("button", attributes, element("code", "", words));
}

export const step = (advice, line) => element("p", "step", element("span", "", advice), command(line));

// The daemon's messages put commands and settings in backticks.
function marked(text, mark) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? mark(part) : part));
}

const code = (text) => element("code", "", text);

export const prose = (text) => marked(text, (part) => (/^(broker|ssh)\b.* /.test(part) ? command : code)(part));

// A button cannot stand within another control.
export const plainProse = (text) => marked(text, code);

export async function copy(button) {
  await navigator.clipboard.writeText(button.textContent);
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), COPIED_MS);
}
