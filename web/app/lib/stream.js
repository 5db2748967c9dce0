// Keeps the daemon's state in the store, and the count in the tab's title.

import { Refusal, post } from "./api.js";
import { closeOldNotifications } from "./push.js";
import { forgetDrafts, load } from "./storage.js";
import { store, update } from "./store.js";
import { updateWorker } from "./worker.js";

/** The daemon sends a line every 15 seconds. */
const SILENCE_MS = 35_000;
const FIRST_LINE_MS = 8000;
const RETRY_MS = [250, 500, 1000, 2000, 5000];

const otherTabs = new BroadcastChannel(`ccbridge:${location.pathname}`);
/** The page may have come from the offline copy of an earlier build than the daemon's. */
const build = document.querySelector("meta[name=build]")?.getAttribute("content");
let current = new AbortController();

export function stayConnected() {
  forgetDrafts();
  document.addEventListener("visibilitychange", reconnect);
  addEventListener("online", reconnect);
  addEventListener("offline", reconnect);
  addEventListener("pageshow", (event) => event.persisted && reconnect());
  addEventListener("storage", (event) => event.key?.endsWith(":token") && reconnect());
  otherTabs.onmessage = ({ data }) => document.hidden && showCount(data);
  if (store.link !== "pairing") reconnect();
}

/** Until the new stream's first state, what is on the page may be old, and takes no press. */
export function reconnect() {
  current.abort();
  const { signal } = (current = new AbortController());
  if (!load("token")) return update({ link: "unpaired", state: null });
  if (store.link !== "offline") update({ link: "connecting" });
  if (!document.hidden) return void follow(signal);
  // A browser has six connections to a server, so one hidden tab streams for all of them.
  navigator.locks?.request(otherTabs.name, { signal }, () => follow(signal)).catch(() => {});
}

/** @param {AbortSignal} signal */
async function follow(signal) {
  for (let failures = 0; ; failures++) {
    let problem = "";
    try {
      await readStream(signal, () => (failures = 0));
    } catch (error) {
      if (error instanceof Refusal) problem = error.message;
    }
    if (signal.aborted) return;
    if (!load("token")) return showCount(0);
    update({ link: "offline", problem });
    await new Promise((done) => setTimeout(done, RETRY_MS[failures] ?? RETRY_MS.at(-1)));
  }
}

/**
 * @param {AbortSignal} signal
 * @param {() => void} onState
 */
async function readStream(signal, onState) {
  const own = new AbortController();
  const abort = () => own.abort();
  signal.throwIfAborted();
  signal.addEventListener("abort", abort, { signal: own.signal });
  let watchdog = setTimeout(abort, FIRST_LINE_MS);
  try {
    const { body } = await post("stream", { visible: !document.hidden }, own.signal);
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; (chunk = (await reader?.read())?.value) !== undefined;) {
      clearTimeout(watchdog);
      watchdog = setTimeout(abort, SILENCE_MS);
      const lines = (rest + chunk).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines.filter(Boolean).map((it) => JSON.parse(it))) {
        if ("device" in line) {
          greet(line);
        } else {
          onState();
          show(line);
        }
      }
    }
  } finally {
    clearTimeout(watchdog);
    abort();
  }
}

/** @param {Wire.PageGreeting} greeting */
function greet(greeting) {
  // The daemon has been upgraded. Drafts are kept, so nothing is lost.
  if (build !== greeting.build) location.reload();
  update({ greeting, clockAhead: greeting.now - Date.now() / 1000 });
  // At each connection, since the last one may have ended before the worker had its files.
  updateWorker().catch(console.warn);
}

/** @param {Wire.PageState} state */
function show(state) {
  update({ state, link: "online", problem: "" });
  showCount(state.inbox.length);
  otherTabs.postMessage(state.inbox.length);
  if (!document.hidden) closeOldNotifications(state);
}

/** @param {number} count */
function showCount(count) {
  document.title = count ? `(${count}) ccbridge` : "ccbridge";
  navigator.setAppBadge?.(count).catch(() => {});
}
