// Texts and labels reach the page only as text nodes, never as markup.
export const $ = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const percent = (value) => `${Math.round(100 * value)}%`;
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
export const isolated = (text, className = "") => make("bdi", { className }, text);
export const tags = (labels) => (labels.length ? labels : ["no label"]).map((name) => isolated(name, "tag"));
export const dispute = (sides) => sides.map(([who, labels]) => make("span", { className: "tag doubt" },
  isolated(who === null ? "An older copy of the table" : who || "Someone"), " says ", isolated(labels.join(", ") || "no label")));

export function say(id, message) {
  $(id).textContent = message ?? "";
  $(id).hidden = !message;
}

const timers = new Map();
export function later(job, action) {
  clearTimeout(timers.get(job));
  timers.set(job, setTimeout(action, 400));
}
