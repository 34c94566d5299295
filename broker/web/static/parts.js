// These helpers build elements and format values. Strings become text nodes, so no name is read as markup.

export function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  made.className = classes;
  made.append(...children.filter(Boolean));
  return made;
}

// Messages put commands in backticks.
export const prose = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? element("code", "", part) : part));

export const number = (value) => value.toLocaleString("en");

export function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 24) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours) return minutes % 60 ? `${hours}h ${minutes % 60}m` : `${hours}h`;
  return minutes ? `${minutes}m` : `${Math.max(Math.round(seconds), 0)}s`;
}

export function clock(seconds, withSeconds = false) {
  const parts = { hour: "2-digit", minute: "2-digit", second: withSeconds ? "2-digit" : undefined };
  return new Date(seconds * 1000).toLocaleTimeString([], { ...parts, hourCycle: "h23" });
}

export function day(seconds) {
  return new Date(seconds * 1000).toLocaleDateString([], { month: "short", day: "numeric" });
}
