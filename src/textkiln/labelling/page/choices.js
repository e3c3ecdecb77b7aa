// The text that is being labelled, and the classes to choose from.
import { EXACT, MEANT, closeness, shortcuts } from "./matching.js";
import { $, counted, dispute, isolated, make, number, percent, tags } from "./parts.js";
import { session } from "./session.js";

const SHOWN = 9;
let choices = [], keys = new Map(), cursor = 0, shown = null, answer;
let ticked = new Set();
const typedAnew = new Set();

export const onAnswer = (action) => (answer = action);
export const markedClass = () => (choices[cursor]?.isNew ? undefined : choices[cursor]?.name);

export function renderItem() {
  const { item, renamed } = session.state, { text, columns } = item;
  if (item.id !== shown) {
    [shown, ticked, cursor, $("find").value] = [item.id, new Set(item.labels ?? []), 0, ""];
    typedAnew.clear();
    const named = ([name, cell]) => [make("small", {}, name), make("p", { dir: "auto" }, cell)];
    $("text").replaceChildren(...(columns.length > 1 ? columns.flatMap(named) : [text]));
    $("text").classList.toggle("long", text.length > 400);
    $("text").scrollTop = $("choices").scrollTop = 0;
    scrollTo(0, 0);
  }
  const now = new Map(renamed.filter(([old]) => !typedAnew.has(old) && !isClass(old)));
  ticked = new Set([...ticked].map((name) => now.get(name) ?? name));
  $("correcting").hidden = !isCorrecting();
  $("correcting").replaceChildren("It has ", ...tags(item.labels ?? []), ...dispute(item.dispute),
    " Choose again, or press Esc to leave it.");
  $("skip").disabled = isCorrecting();
  renderChoices();
  if (!document.querySelector("dialog[open]")) $("find").focus({ preventScroll: true });
}

export const isCorrecting = () => session.state.item.labels !== null || session.state.item.dispute.length > 0;
export const forgetItem = () => (shown = null);
const isClass = (name) => session.state.classes.some((own) => own.name === name);

function listChoices(typed) {
  const { item, classes } = session.state, chances = new Map(item.chances);
  const given = [item.labels ?? [], ...item.dispute.map(([, labels]) => labels)].flat();
  const themes = item.themes.map((own) => ({ ...own, isNew: true }));
  const added = [...typedAnew].filter((name) => !isClass(name) && !themes.some((own) => own.name === name));
  const found = [...added.map((name) => ({ name, description: "", isNew: true })), ...classes, ...themes]
    .map((own) => ({ ...own, chance: chances.get(own.name), closeness: typed ? closeness(typed, own) : 1 + given.includes(own.name) }))
    .filter((own) => own.closeness)
    .sort((a, b) => b.closeness - a.closeness || (b.chance ?? -1) - (a.chance ?? -1));
  // A theme is only a guess, so it never stands between a person and the name that they typed.
  if (typed && !(found[0]?.closeness >= EXACT)) {
    const [meant, rest] = [true, false].map((is) => found.filter((own) => (own.closeness >= MEANT && !own.isNew) === is));
    return [...meant.slice(0, SHOWN - 1), { name: typed, isNew: true }, ...meant.slice(SHOWN - 1), ...rest];
  }
  const nearest = found.findIndex((own) => own.name === themes[0]?.name);
  if (nearest >= SHOWN) found.splice(SHOWN - 1, 0, ...found.splice(nearest, 1));
  return found;
}

function renderChoices() {
  const { classes, item, multi_label: several } = session.state, typed = $("find").value.trim();
  choices = listChoices(typed);
  keys = $("find").value ? new Map() : shortcuts(choices, classes);
  cursor = Math.max(0, Math.min(cursor, choices.length - 1));
  const first = Math.max(0, cursor - SHOWN + 1), keyOf = new Map([...keys].map(([key, own]) => [own, key]));
  $("choices").replaceChildren(...choices.slice(first, first + SHOWN).map((own, place) => {
    const name = make("span", { className: "name" }, ...(own.isNew ? ["Add the class "] : []), isolated(own.name, own.isNew ? "tag" : ""));
    if (own.description) name.append(isolated(own.description, "note"));
    return make("li", {
      id: `choice-${first + place}`, role: "option", onclick: () => choose(own),
      ariaSelected: first + place === cursor, ariaChecked: ticked.has(own.name),
    }, make("kbd", {}, keyOf.get(own) ?? ""), name,
    make("span", { className: "note number" }, own.chance === undefined ? "" : percent(own.chance)));
  }));
  $("find").setAttribute("aria-activedescendant", `choice-${cursor}`);
  const hints = [];
  if (!classes.length && !typed) {
    hints.push(`There are no classes yet. Type a name, ${item.themes.length ? "or choose a theme of these texts" : "and press Enter"}.`);
  }
  if (choices.length > SHOWN) hints.push(`${number(choices.length - SHOWN)} more: type, or use ↑ and ↓.`);
  if (several) hints.push("A digit or Space ticks a label.");
  $("more").replaceChildren(hints.join(" "), ...(several ? [" Ticked: ", ...tags([...ticked])] : []));
  $("save-name").textContent = !several ? "Choose" : typed ? "Tick" : ticked.size ? "Save" : "Save with no label";
  $("rename").disabled = markedClass() === undefined;
  $("take-themes").hidden = classes.length > 0 || !item.themes.length;
  $("take-themes").textContent = `Add all ${counted(item.themes.length, "theme")}`;
}

function choose(own) {
  if (!own) return;
  if (!session.state.multi_label) return answer([own.name], own.isNew ? [own.name] : []);
  if (own.isNew) typedAnew.add(own.name);
  // Typing a name asks for that label, even if it is ticked already.
  if ($("find").value || !ticked.delete(own.name)) ticked.add(own.name);
  if ($("find").value) cursor = 0;
  $("find").value = "";
  renderItem();
}

function enter() {
  if (!session.state.multi_label || $("find").value.trim()) return choose(choices[cursor]);
  return answer([...ticked], [...typedAnew]);
}

export function clearSearch() {
  [$("find").value, cursor] = ["", 0];
  renderChoices();
}

export function choiceKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) return () => {
    cursor += step;
    renderChoices();
    $(`choice-${cursor}`)?.scrollIntoView({ block: "nearest" });
  };
  if (event.key === "Enter") return enter;
  if (event.key === "F2") return () => $("rename").click();
  if (event.key === "PageDown" || event.key === "PageUp") {
    return () => $("text").scrollBy(0, (event.key === "PageUp" ? -0.8 : 0.8) * $("text").clientHeight);
  }
  if ($("find").value) return event.key === "Escape" && clearSearch;
  if (event.key === "ArrowRight") return () => $("skip").click();
  if (event.key === " " && session.state.multi_label) return () => choose(choices[cursor]);
  return keys.has(event.key) && (() => choose(keys.get(event.key)));
}

$("find").oninput = () => { cursor = 0; renderChoices(); };
$("save").onclick = enter;
