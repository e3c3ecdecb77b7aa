// The list of labelled rows. Once someone works in it, its rows keep their places.
import { $, dispute, isolated, later, make, number, say, tags } from "./parts.js";
import { request } from "./session.js";

const buttons = new Map(); // by id
let asked = 0, listed = 0, open;

export const onOpen = (action) => (open = action);

export function showRow(row) {
  buttons.get(row.id)?.replaceChildren(
    make("span", { className: "text", dir: "auto" }, row.text), ...(row.labels ? tags(row.labels) : []),
    ...dispute(row.dispute),
    ...(row.suggested ? [make("span", { className: "tag doubt" }, "Perhaps ", isolated(row.suggested))] : []),
    ...(row.labellers.length && !row.dispute.length ? [isolated(row.labellers.join(", "), "note")] : []));
}

export function focusRow(id, step = 0) {
  const own = buttons.get(id), stop = (step && own?.nextElementSibling) || own || $("search");
  stop.focus();
  stop.scrollIntoView({ block: "center" });
}

export async function listRows(further = false) {
  const turn = ++asked, search = $("search").value;
  const found = await request("labelled", { search, start: further ? listed : 0 }).catch((error) => say("error", error.message));
  if (!found || turn !== asked) return;
  const [focused] = [...buttons].find(([, own]) => own === document.activeElement) ?? [];
  if (!further) {
    buttons.clear();
    $("rows").replaceChildren();
  }
  listed = (further ? listed : 0) + found.rows.length;
  for (const row of found.rows.filter(({ id }) => !buttons.has(id))) {
    buttons.set(row.id, $("rows").appendChild(make("button", { onclick: () => open(row.id) })));
    showRow(row);
  }
  // The reply may come after someone has stepped into the list.
  if (focused !== undefined) focusRow(focused);
  $("further").hidden = listed >= found.total;
  $("found").textContent = found.total
    ? `${number(found.total)} labelled, with disputes and likely mistakes first. ↓ and Enter open one to correct.`
    : search ? "Nothing matches." : "Nothing is labelled yet.";
  if (!found.current) later("rows", () => document.activeElement === $("search") && !$("rows").matches(":hover") && listRows());
}

export function reviewKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key], stops = [$("search"), ...$("rows").children];
  return step && (() => stops[stops.indexOf(document.activeElement) + step]?.focus());
}

$("search").oninput = () => listRows();
$("further").onclick = () => listRows(true);
