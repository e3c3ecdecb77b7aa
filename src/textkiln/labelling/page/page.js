// Texts and labels reach the page only as text nodes, never as markup.
const SHOWN = 9;
const $ = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const percent = (value) => `${Math.round(100 * value)}%`;
const fold = (text) =>
  text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase().replace(/[\s_]+/g, " ").trim();
const tab = (sessionStorage.tab ??= crypto.randomUUID());
const token = new URLSearchParams(location.search).get("token") ?? "";
const history = []; // this tab's answers, to undo
let state = { ready: false, embedded: 0 };
let view = "label", choices = [], cursor = 0, picked = new Set();
let busy = false, reviewed = null, renaming = null, timer, asked = 0;

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
const isolated = (text, className = "") => make("bdi", { className }, text);
const tags = (labels) => (labels.length ? labels : ["no label"]).map((name) => isolated(name, "tag"));

function say(id, message) {
  $(id).textContent = message ?? "";
  $(id).hidden = !message;
}

async function request(path, query = {}, body) {
  const post = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ tab, file: state.file, ...body }),
  };
  const options = { ...post, signal: AbortSignal.timeout(15000) };
  const response = await fetch(`api/${path}?${new URLSearchParams({ ...query, token })}`, options).catch(() => {
    throw new Error("The server does not answer. Start textkiln label again, and open the address that it prints.");
  });
  const reply = await response.json().catch(() => ({ detail: "The server failed. See its terminal." }));
  if (!response.ok) throw Object.assign(new Error(reply.detail), { status: response.status });
  return reply;
}

// One change at a time: a key pressed meanwhile was not meant for a text that is not yet shown.
async function change(path, body) {
  if (busy) return false;
  busy = true;
  try {
    adopt(await request(path, {}, body));
    say("error");
    return true;
  } catch (error) {
    const conflict = error.status === 409 && body.action !== "undo";
    if (conflict) await load(body.id);
    if (error.status === 409 && !conflict) history.pop();
    const advice = conflict ? " Choose again to replace it, or press Esc to leave it." : "";
    say("error", `Not saved. ${error.message}${advice}`);
    return false;
  } finally {
    busy = false;
  }
}

async function load(id) {
  try {
    adopt(await request("state", id ? { tab, id } : { tab }));
    say("error");
  } catch (error) {
    say("error", error.message);
    if (!state.ready && error.status !== 403) later(load);
  }
}

function later(action) {
  clearTimeout(timer);
  timer = setTimeout(action, 400);
}

function adopt(next) {
  const fresh = next.item?.id !== state.item?.id;
  state = next;
  const names = new Set(state.classes.map((own) => own.name));
  picked = new Set((fresh ? state.item?.labels ?? [] : [...picked]).filter((name) => names.has(name)));
  if (fresh) $("find").value = "";
  cursor = 0;
  if (!state.ready) later(load);
  render();
  if (fresh) $("text").scrollTop = 0;
}

function render() {
  const shown = !state.ready ? "loading" : view === "label" && !state.item ? "finished" : view;
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== shown;
  for (const button of document.querySelectorAll("nav button")) button.ariaCurrent = button.dataset.view === view;
  $("loading-note").textContent = state.embedded
    ? `${number(state.embedded)} so far. The rest are read while you label.`
    : "Loading the encoder, which is downloaded the first time.";
  if (!state.ready) return;
  const tally = [`${number(state.labelled)} of ${number(state.texts)} labelled`];
  if (state.skipped) tally.push(`${number(state.skipped)} skipped`);
  if (state.accuracy !== null) tally.push(`the model gets about ${percent(state.accuracy)} right`);
  $("tally").textContent = tally.join(" · ");
  say("notice", state.problem ? `Answers are saved, but refitting failed: ${state.problem}`
    : state.levelled && shown === "label" ? "More labels have stopped helping. See Progress." : null);
  $("command").textContent = state.command;
  for (const button of document.querySelectorAll(".unskip")) {
    button.hidden = !state.skipped;
    button.textContent = `Show the ${number(state.skipped)} skipped again`;
  }
  $("undo").disabled = $("undo-last").disabled = !history.length;
  if (shown === "label") renderItem();
  if (shown === "progress") renderClasses();
}

function renderItem() {
  const { text, columns } = state.item;
  const named = ([name, cell]) => [make("small", {}, name), make("p", { dir: "auto" }, cell)];
  $("text").replaceChildren(...(columns.length > 1 ? columns.flatMap(named) : [text]));
  $("text").classList.toggle("long", text.length > 400);
  $("correcting").hidden = state.item.labels === null;
  $("skip").disabled = !$("correcting").hidden;
  renderChoices();
  $("find").focus({ preventScroll: true });
}

// With classes such as 1 to 5, a digit must mean the class and not a place in the list.
const digitsPick = () => !$("find").value && !state.classes.some((own) => /^[-+]?\d/.test(own.name));

function renderChoices() {
  const typed = $("find").value.trim(), query = fold(typed), words = query.split(" ");
  const chances = new Map(state.item.chances), given = state.item.labels ?? [];
  const closeness = ({ name, description }) => {
    const own = fold(name), all = (test) => words.every(test);
    if (!query) return given.includes(name) ? 2 : 1;
    if (own === query) return name === typed ? 5 : 4;
    if (all((word) => ` ${own}`.includes(` ${word}`))) return 3;
    return all((word) => own.includes(word)) ? 2 : +all((word) => fold(description).includes(word));
  };
  choices = state.classes
    .map((own) => ({ ...own, chance: chances.get(own.name), closeness: closeness(own) }))
    .filter((own) => own.closeness)
    .sort((a, b) => b.closeness - a.closeness || (b.chance ?? 0) - (a.chance ?? 0));
  const matches = choices.length;
  if (typed && !(choices[0]?.closeness > 3)) choices.splice(SHOWN - 1, 0, { name: typed, isNew: true });
  cursor = Math.max(0, Math.min(cursor, choices.length - 1));
  const first = Math.max(0, cursor - SHOWN + 1), digits = digitsPick();
  $("choices").replaceChildren(...choices.slice(first, first + SHOWN).map((own, place) => {
    const name = make("span", { className: "name" }, ...(own.isNew ? ["Add the class "] : []), isolated(own.name, own.isNew ? "tag" : ""));
    if (own.description) name.append(isolated(own.description, "note"));
    return make("li", {
      id: `choice-${first + place}`, role: "option", onclick: () => choose(own),
      ariaSelected: first + place === cursor, ariaChecked: picked.has(own.name),
    }, make("kbd", {}, digits && first + place < SHOWN ? first + place + 1 : ""), name,
    make("span", { className: "note number" }, own.chance === undefined ? "" : percent(own.chance)));
  }));
  $("find").setAttribute("aria-activedescendant", `choice-${cursor}`);
  const hints = [];
  if (!choices.length) hints.push("There are no classes yet. Type a name, and press Enter.");
  if (matches > SHOWN) hints.push(`${number(matches - SHOWN)} more: type, or use ↑ and ↓.`);
  if (state.multi_label) hints.push(`${digits ? "A digit or " : ""}Space ticks a label.`);
  $("more").replaceChildren(hints.join(" "), ...(state.multi_label ? [" Ticked: ", ...tags([...picked])] : []));
  $("save-name").textContent = state.multi_label && !typed ? "Save" : "Choose";
  $("rename").disabled = !choices[cursor] || choices[cursor].isNew === true;
}

async function choose(own) {
  if (!own) return;
  if (!state.multi_label) return answer("label", [own.name]);
  if (!picked.delete(own.name)) picked.add(own.name);
  if ($("find").value) cursor = 0;
  $("find").value = "";
  renderItem();
}

const enter = () => (state.multi_label && !$("find").value.trim() ? answer("label", [...picked]) : choose(choices[cursor]));

async function answer(action, labels = []) {
  const { id, labels: was } = state.item;
  if (action === "skip" && was !== null) return;
  if (!(await change("answer", { id, action, labels, was }))) return;
  history.push({ id, before: was, after: state.saved });
  $("last").replaceChildren(...(state.saved ? ["Saved: ", ...tags(state.saved)] : ["Skipped."]));
  leaveCorrection();
}

async function undo() {
  const last = history.at(-1);
  if (!last) return;
  const body = { id: last.id, action: last.before ? "label" : "undo", labels: last.before ?? [], was: last.after };
  if (!(await change("answer", body))) return;
  history.pop();
  $("last").textContent = "Undone.";
  await (last.before ? load(last.id) : render());
}

function leaveCorrection() {
  if (reviewed === null) return render();
  const place = reviewed;
  show("review").then(() => ($("rows").children[place] ?? $("search")).focus());
}

async function show(name) {
  view = name;
  reviewed = null;
  await load();
  if (!state.ready) return;
  if (name === "review") {
    $("search").focus();
    await listRows();
  }
  if (name === "progress") await loadCurve();
}

async function listRows(start = 0) {
  const turn = ++asked, search = $("search").value;
  const found = await request("labelled", { search, start }).catch((error) => say("error", error.message));
  if (!found || turn !== asked) return;
  const buttons = found.rows.map((row, place) => make("button", { onclick: () => correct(row.id, start + place) },
    make("span", { className: "text", dir: "auto" }, row.text), ...tags(row.labels),
    ...(row.suggested ? [make("span", { className: "tag doubt" }, "Perhaps ", isolated(row.suggested))] : [])));
  $("rows")[start ? "append" : "replaceChildren"](...buttons);
  $("further").hidden = $("rows").children.length >= found.total;
  $("found").textContent = found.total
    ? `${number(found.total)} labelled, with likely mistakes first. ↓ and Enter open one to correct.`
    : search ? "Nothing matches." : "Nothing is labelled yet.";
  // Rows must not move under someone who has started on them.
  if (!found.current) later(() => view === "review" && document.activeElement === $("search") && listRows());
}

async function correct(id, place) {
  view = "label";
  reviewed = place;
  await load(id);
}

async function loadCurve() {
  const found = await request("progress").catch((error) => say("error", error.message));
  if (!found) return;
  $("summary").textContent = found.summary ?? (found.current || found.sample < found.needed
    ? `Chosen texts are harder than the rest, so accuracy is measured on the one in five that is drawn at random. The curve starts at ${found.needed} of those, and there are ${found.sample}.`
    : "Working it out.");
  $("chart").hidden = !found.chart;
  if (found.chart) $("chart").src = `data:image/svg+xml,${encodeURIComponent(found.chart)}`;
  if (!found.current) later(() => view === "progress" && loadCurve());
}

function renderClasses() {
  const classes = [...state.classes].sort((a, b) => b.rows - a.rows || a.name.localeCompare(b.name));
  const cell = (...children) => make("td", {}, ...children);
  $("classes").replaceChildren(...classes.map(({ name, rows }) => make("tr", {},
    cell(isolated(name)), make("td", { className: "number" }, number(rows)),
    cell(make("progress", { max: classes[0].rows || 1, value: rows, ariaHidden: true })),
    cell(...(rows ? [] : [make("button", { onclick: () => change("class", { old: name }) }, "Remove")]),
      make("button", { onclick: () => askName(name) }, "Rename")))));
}

function askName(old) {
  renaming = old;
  $("naming-title").replaceChildren(...(old === null ? ["Add a class"] : ["Rename ", isolated(old)]));
  $("name").value = old ?? "";
  $("naming").showModal();
  $("name").select();
  warnOfMerging();
}

function warnOfMerging() {
  const squeezed = (name) => fold(name).replaceAll(" ", ""), name = squeezed($("name").value);
  const merges = renaming !== null && state.classes.some((own) => own.name !== renaming && squeezed(own.name) === name);
  $("merging").textContent = merges ? "A class has that name. Merging the two cannot be undone." : "";
  $("name-action").textContent = merges ? "Merge" : "Save";
}

async function saveName() {
  $("naming").close();
  const old = renaming, correcting = state.item?.labels && state.item.id, ticked = picked.has(old);
  if (!(await change("class", { old, new: $("name").value }))) return;
  for (const step of history) {
    for (const side of ["before", "after"]) {
      step[side] &&= [...new Set(step[side].map((name) => (name === old ? state.saved : name)))];
    }
  }
  $("find").value = "";
  if (correcting) await load(correcting);
  if (ticked) picked.add(state.saved);
  render();
}

function labelKey(event) {
  const empty = !$("find").value, step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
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
  if (event.key === "Escape" && !empty) return () => { $("find").value = ""; renderChoices(); };
  if (!empty) return null;
  if (event.key === "ArrowRight") return () => answer("skip");
  if (event.key === " " && state.multi_label) return () => choose(choices[cursor]);
  return /^[1-9]$/.test(event.key) && digitsPick() ? () => choose(choices[event.key - 1]) : null;
}

function pageKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key], views = ["label", "review", "progress"];
  const place = event.altKey ? ["KeyL", "KeyR", "KeyP"].indexOf(event.code) : -1;
  if (place >= 0) return () => show(views[place]);
  if (event.key === "Escape") return reviewed === null ? () => show("label") : leaveCorrection;
  const undoing = event.key === "ArrowLeft" ? !event.altKey : event.key === "z" && (event.ctrlKey || event.metaKey);
  if (view === "label" && undoing && !$("find").value) return undo;
  if (view !== "review" || !step) return null;
  const stops = [$("search"), ...$("rows").children];
  return () => stops[stops.indexOf(document.activeElement) + step]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing || !state.ready) return;
  const plain = !(event.ctrlKey || event.metaKey || event.altKey);
  const labelling = plain && !$("label").hidden && !(event.target instanceof HTMLButtonElement);
  const action = $("naming").open
    ? event.key === "Enter" && event.target === $("name") && saveName
    : (labelling && labelKey(event)) || pageKey(event);
  if (!action) return labelling && !$("naming").open && event.key.length === 1 && $("find").focus();
  event.preventDefault();
  // A key that is held down would answer for texts that nobody has read.
  if (!event.repeat || /Up|Down/.test(event.key)) action();
});
for (const button of document.querySelectorAll("nav button")) {
  button.onclick = () => show(button.dataset.view);
  button.title = button.ariaKeyShortcuts = `Alt+${button.textContent[0]}`;
}
for (const button of document.querySelectorAll(".unskip")) button.onclick = () => change("unskip", {});
$("find").oninput = () => { cursor = 0; renderChoices(); };
$("search").oninput = () => listRows();
$("name").oninput = warnOfMerging;
$("save").onclick = enter;
$("undo").onclick = $("undo-last").onclick = undo;
$("skip").onclick = () => answer("skip");
$("rename").onclick = () => askName(choices[cursor].name);
$("further").onclick = () => listRows($("rows").children.length);
$("add-class").onclick = () => askName(null);
$("name-save").onclick = saveName;
$("name-cancel").onclick = () => $("naming").close();
load();
