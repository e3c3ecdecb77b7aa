// The dialog that adds or renames a class. Only the server knows which names count as the same.
import { $, isolated } from "./parts.js";
import { change, request } from "./session.js";

let old = null, done, warnedOf = null;

// `then` gets the class's name once the dialog has closed.
export function askName(name, then) {
  [old, done] = [name, then];
  $("naming-title").replaceChildren(...(old === null ? ["Add a class"] : ["Rename ", isolated(old)]));
  $("name").value = old ?? "";
  warn(null);
  $("naming").showModal();
  $("name").select();
}

function warn(other) {
  warnedOf = other === null ? null : $("name").value;
  $("merging").replaceChildren(...(other === null ? [] : ["This merges it with ", isolated(other, "tag"), "That cannot be undone."]));
  $("name-action").textContent = other === null ? "Save" : "Merge";
}

async function check() {
  const typed = $("name").value;
  const found = old !== null && (await request("naming", { old, new: typed }).catch(() => null));
  if (typed === $("name").value) warn(found ? found.merges_with : null);
  return warnedOf !== null;
}

async function save() {
  const merge = warnedOf === $("name").value;
  if (!merge && (await check())) return;
  if (!$("naming").open) return;
  $("naming").close();
  const reply = await change("edit_class", { old, new: $("name").value, merge });
  done(reply?.saved ?? old);
}

export const namingKey = (event) => event.key === "Enter" && event.target === $("name") && save;

$("name").oninput = check;
$("name-save").onclick = save;
$("name-cancel").onclick = () => $("naming").close();
