// The views, and the answers that lead from one to another.
import { choiceKey, clearSearch, forgetItem, isCorrecting, markedClass, onAnswer, renderItem } from "./choices.js";
import { askName, namingKey } from "./naming.js";
import { $, counted, number, percent, say, tags } from "./parts.js";
import { loadProgress, renderClasses } from "./progress.js";
import { focusRow, listRows, onOpen, reviewKey, showRow } from "./review.js";
import { change, load, session } from "./session.js";

const history = []; // this tab's answers, to undo
let view = "label", reviewed = null; // the id of the row that was opened from Review

function render() {
  const { state } = session, asks = view === "who" || (state.needs_name && view === "label");
  const shown = !state.ready ? "loading" : asks ? "who" : view === "label" && !state.item ? "finished" : view;
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== shown;
  for (const button of document.querySelectorAll("nav button")) {
    button.ariaCurrent = button.dataset.view === (reviewed ? "review" : view);
  }
  $("loading-note").textContent = state.embedded
    ? `${number(state.embedded)} so far. The rest are read while you label.`
    : "Loading the encoder, which is downloaded the first time.";
  if (!state.ready) return;
  renderTally();
  $("me").hidden = !state.labeller;
  $("me").textContent = state.labeller;
  $("command").textContent = state.command;
  for (const button of document.querySelectorAll(".unskip")) {
    button.hidden = !state.skipped;
    button.textContent = `Show the ${number(state.skipped)} skipped again`;
  }
  for (const button of document.querySelectorAll(".undo")) button.disabled = !history.length;
  if (shown === "label") renderItem();
  if (shown === "progress") renderClasses();
  if (shown === "who") $("labeller").focus();
}

function renderTally() {
  const { state } = session, tally = [`${number(state.labelled)} of ${number(state.texts)} labelled`];
  if (state.skipped) tally.push(`${number(state.skipped)} skipped`);
  if (state.disputed) tally.push(`${counted(state.disputed, "dispute")} to review`);
  if (state.accuracy !== null) tally.push(`the model gets about ${percent(state.accuracy)} right`);
  $("tally").textContent = tally.join(" · ");
  say("notice", state.table_problem ? `Answers are saved, but the table is not up to date. ${state.table_problem}`
    : state.problem ? `Answers are saved, but refitting failed: ${state.problem}`
    : state.levelled && !$("label").hidden ? "More labels have stopped helping. See Progress." : null);
}

async function answer(action, labels = [], typedAnew = []) {
  const { id } = session.state.item, was = isCorrecting() ? session.state.item.labels ?? [] : null, from = reviewed;
  const onConflict = () => load(id).then(() => "Choose again to replace it, or press Esc to leave it.");
  const reply = await change("answer", { id, action, labels, new: typedAnew, was }, onConflict);
  if (!reply) return;
  if (history.at(-1)?.step !== reply.step) history.push({ id, step: reply.step, isCorrection: was !== null });
  $("last").replaceChildren(...(reply.saved ? ["Saved: ", ...tags(reply.saved)] : ["Skipped."]));
  showRow(reply.row);
  if (from) backToReview(from, 1);
  else render();
}

async function undo() {
  const last = history.at(-1), forget = () => void history.pop();
  const reply = last && (await change("undo", { id: last.id, step: last.step }, forget));
  if (!reply) return;
  forget();
  $("last").textContent = "Undone.";
  showRow(reply.row);
  if (view === "review" || reviewed) return backToReview(last.id);
  forgetItem();
  await (last.isCorrection ? load(last.id) : render());
}

function backToReview(id, step = 0) {
  [view, reviewed] = ["review", null];
  forgetItem();
  render();
  focusRow(id, step);
}

async function show(name) {
  [view, reviewed] = [name, null];
  await load();
  if (!session.state.ready) return;
  if (name === "review") {
    $("search").focus();
    await listRows();
  }
  if (name === "progress") await loadProgress();
}

function rename() {
  const id = isCorrecting() && session.state.item.id;
  askName(markedClass(), async () => {
    if (id) await load(id);
    if (session.state.item) clearSearch();
    render();
  });
}

function saveLabeller() {
  if (!$("labeller").value.trim()) return;
  session.labeller = localStorage.labeller = $("labeller").value.trim();
  history.length = 0;
  show("label");
}

function pageKey(event) {
  const place = event.altKey ? ["KeyL", "KeyR", "KeyP"].indexOf(event.code) : -1;
  if (place >= 0) return () => show(["label", "review", "progress"][place]);
  if (event.key === "Escape") return () => (reviewed ? backToReview(reviewed) : show("label"));
  if (event.target === $("labeller")) return event.key === "Enter" && saveLabeller;
  const undoing = event.key === "ArrowLeft" ? !event.altKey : event.key === "z" && (event.ctrlKey || event.metaKey);
  const typing = event.target instanceof HTMLInputElement && event.target.value;
  if (undoing && !typing && view !== "progress") return undo;
  return view === "review" && reviewKey(event);
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing || !session.state.ready) return;
  const plain = !(event.ctrlKey || event.metaKey || event.altKey);
  const labelling = plain && !$("label").hidden && !$("naming").open && !(event.target instanceof HTMLButtonElement);
  const action = $("naming").open ? namingKey(event) : (labelling && choiceKey(event)) || pageKey(event);
  if (!action) {
    if (event.repeat && event.key === "Enter") event.preventDefault();
    return labelling && event.key.length === 1 && $("find").focus();
  }
  event.preventDefault();
  // A key that is held down would answer for texts that nobody has read.
  if (!event.repeat || /Up|Down/.test(event.key)) action();
});
// The second half of a double click lands on whatever has taken the first one's place.
for (const kind of ["mousedown", "click"]) {
  document.addEventListener(kind, (event) => {
    if (event.detail < 2 || !event.target.closest("button, li")) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  }, true);
}

for (const button of document.querySelectorAll("nav button")) {
  button.onclick = () => show(button.dataset.view);
  button.title = button.ariaKeyShortcuts = `Alt+${button.textContent[0]}`;
}
for (const button of document.querySelectorAll(".unskip")) button.onclick = () => change("unskip", {});
for (const button of document.querySelectorAll(".undo")) button.onclick = undo;
$("skip").onclick = () => answer("skip");
$("rename").onclick = rename;
$("take-themes").onclick = () => change("take_themes", {});
$("me").onclick = () => show("who");
$("start").onclick = saveLabeller;
onAnswer((labels, typedAnew) => answer("label", labels, typedAnew));
onOpen(async (id) => {
  await load(id);
  if (session.state.item?.id !== id) return;
  forgetItem();
  [view, reviewed] = ["label", id];
  render();
});
session.addEventListener("state", render);
session.addEventListener("tally", renderTally);
load();
