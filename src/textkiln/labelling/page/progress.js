// The learning curve, the labellers' agreement, and the classes.
import { askName } from "./naming.js";
import { $, counted, isolated, later, make, number, say } from "./parts.js";
import { change, request, session } from "./session.js";

const cell = (...children) => make("td", {}, ...children);
const figure = (value) => make("td", { className: "number" }, number(value));

export async function loadProgress() {
  const found = await request("progress").catch((error) => say("error", error.message));
  if (!found) return;
  $("summary").textContent = !found.current && found.sample >= found.needed ? "Working it out." : found.summary ?? noCurve(found);
  $("chart").hidden = !found.chart;
  if (found.chart) $("chart").src = `data:image/svg+xml,${encodeURIComponent(found.chart)}`;
  renderTeam(found.team);
  if (!found.current) later("progress", () => !$("progress").hidden && loadProgress());
}

function noCurve({ needed, sample, largest_sample: largest }) {
  if (largest < needed) return "This pool is too small for a curve. textkiln train will estimate the accuracy.";
  if (sample >= needed) return "A curve needs two classes or more.";
  return "Chosen texts are harder than the rest, so accuracy is measured on the one in five that is drawn at random. "
    + `The curve starts at ${needed} of those, and there are ${sample}.`;
}

function renderTeam({ labellers, texts, agreed, alpha, confusions }) {
  $("team").hidden = !Object.keys(labellers).some(Boolean);
  $("labellers").replaceChildren(...Object.entries(labellers).flatMap(([name, answers], place) =>
    [place ? " · " : "", isolated(name || "With no name"), `: ${counted(answers, "answer")}`]));
  const scale = " It is 1 for full agreement and 0 for chance, and 0.8 or more is usually taken as reliable.";
  $("agreement").textContent = !texts ? "No text has two answers yet. Start the command with an overlap to have some labelled twice."
    : `They agree on ${number(agreed)} of the ${counted(texts, "text")} that several have answered.`
      + (alpha === null ? "" : ` Krippendorff's alpha is ${alpha.toFixed(2)}.${scale}`);
  $("confused").hidden = !confusions.length;
  $("confusions").replaceChildren(...confusions.map(([one, other, times]) =>
    make("tr", {}, cell(isolated(one), ...(other ? [" and ", isolated(other)] : [", given or not"])), figure(times))));
}

export function renderClasses() {
  const classes = [...session.state.classes].sort((a, b) => b.rows - a.rows || a.name.localeCompare(b.name));
  const remove = (old) => change("edit_class", { old }).then(() => $("add-class").focus({ preventScroll: true }));
  $("classes").replaceChildren(...classes.map(({ name, rows }) => make("tr", {},
    cell(isolated(name)), figure(rows),
    cell(make("progress", { max: classes[0].rows || 1, value: rows, ariaHidden: true })),
    cell(...(rows ? [] : [make("button", { onclick: () => remove(name) }, "Remove")]),
      make("button", { value: name, onclick: () => askName(name, afterRename) }, "Rename")))));
}

function afterRename(name) {
  [...$("classes").querySelectorAll("button[value]")].find((button) => button.value === name)?.focus();
  loadProgress();
}

$("add-class").onclick = () => askName(null, () => $("add-class").focus());
