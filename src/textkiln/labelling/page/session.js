// What this tab knows, and its requests to the server.
import { later, say } from "./parts.js";

const address = new URLSearchParams(location.search), token = address.get("token") ?? "";
// A duplicated tab has a copy of its twin's storage, so only a reload keeps the id.
const reloaded = performance.getEntriesByType("navigation")[0]?.type === "reload";
const tab = (sessionStorage.tab = (reloaded && sessionStorage.tab) || crypto.getRandomValues(new Uint32Array(3)).join("-"));
let busy = false, latest = 0;

export const session = Object.assign(new EventTarget(), {
  state: { ready: false, embedded: 0 },
  labeller: address.get("labeller") ?? localStorage.labeller ?? "",
});

export async function request(path, query = {}, body, keepalive = false) {
  const post = body && {
    method: "POST", keepalive,
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ tab, labeller: session.labeller, ...body }),
  };
  const options = { ...post, signal: AbortSignal.timeout(15000) };
  const response = await fetch(`api/${path}?${new URLSearchParams({ ...query, token })}`, options).catch(() => {
    throw new Error("The server does not answer. Start textkiln label again, and open the address that it prints.");
  });
  const reply = await response.json().catch(() => ({ detail: "The server failed. See its terminal." }));
  if (!response.ok) throw Object.assign(new Error(reply.detail), { status: response.status });
  return reply;
}

function adopt(state) {
  session.state = state;
  say("error");
  session.dispatchEvent(new Event("state"));
  if (!state.ready) later("load", load);
  else if (!state.current) later("tally", loadTally);
}

// One change at a time: a key pressed meanwhile was not meant for a text that is not yet shown.
export async function change(path, body, onConflict) {
  if (busy) return null;
  busy = true;
  try {
    const reply = await request(path, {}, body);
    latest++;
    adopt(reply);
    return reply;
  } catch (error) {
    const advice = (error.status === 409 && (await onConflict?.())) || "";
    say("error", `Not saved. ${error.message} ${advice}`.trim());
    return null;
  } finally {
    busy = false;
  }
}

export async function load(id) {
  const turn = ++latest;
  try {
    const state = await request("state", { tab, labeller: session.labeller, ...(id && { id }) });
    if (turn === latest) adopt(state);
  } catch (error) {
    say("error", error.message);
    if (!session.state.ready && error.status !== 403) later("load", load);
  }
}

// The model is refitted after each change, and only the figures follow: choices must not move under a hand.
async function loadTally() {
  const turn = latest, tally = await request("tally").catch(() => null);
  if (!tally || turn !== latest) return;
  Object.assign(session.state, tally);
  session.dispatchEvent(new Event("tally"));
  if (!tally.current) later("tally", loadTally);
}

addEventListener("pagehide", () => request("leave", {}, {}, true).catch(() => {}));
