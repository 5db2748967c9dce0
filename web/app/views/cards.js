// A list of the inbox's items, each as a card.

import { command, messageOf, view } from "../lib/api.js";
import { ATTENTION, age } from "../lib/format.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { leaveRow } from "../lib/keys.js";
import { href } from "../lib/router.js";
import { useSteadyList } from "../lib/steady-list.js";
import { store, useRedraw } from "../lib/store.js";
import {
  CancelTask,
  GoToTerminal,
  MarkRead,
  SessionKeys,
  Stop,
  TaskKeys,
} from "../parts/actions.js";
import { Badge, whenLoaded } from "../parts/basics.js";
import { Button, Position } from "../parts/button.js";
import { Request } from "./request.js";

const PAGE = 20;

/** @typedef {Wire.PageItem & { request?: Wire.PageRequest }} Item */

/** @param {Wire.PageItem} item */
const keyOf = (item) => item.request_id ?? item.task_id ?? `session ${item.target}`;

/** The keys of the cards that this page has answered. The user is not about to press those. */
const answeredHere = /** @type {Set<string>} */ (new Set());

/**
 * A session can say that it waits a moment before its request arrives.
 * @param {Wire.PageItem} item
 * @param {Wire.PageItem[]} items
 */
const isReplacedByRequest = ({ request_id, target }, items) =>
  !request_id && !!target && items.some((it) => it.request_id && it.target === target);

/**
 * Each request in full, read once. It is `null` if it was settled before it could be read.
 * @param {string[]} ids
 */
function useRequests(ids) {
  const redraw = useRedraw();
  const known = useRef(/** @type {Map<string, Wire.PageRequest | null>} */ (new Map())).current;
  const load = useRef({ isRunning: false, error: "" }).current;
  [...known.keys()].filter((id) => !ids.includes(id)).forEach((id) => known.delete(id));

  async function refresh() {
    const missing = ids.filter((id) => !known.has(id)).slice(0, PAGE);
    if (load.isRunning || !missing.length) return;
    load.isRunning = true;
    try {
      const found = await view("requests", { ids: missing });
      missing.forEach((id) => known.set(id, found.find((it) => it.id === id) ?? null));
      load.error = "";
    } catch (error) {
      load.error = messageOf(error);
    }
    load.isRunning = false;
    redraw();
  }
  useLayoutEffect(() => void (load.error || refresh()));
  // After a restart of the daemon, a request may come back under its id.
  useLayoutEffect(() => {
    known.forEach((request, id) => request ?? known.delete(id));
    refresh();
  }, [store.state]);
  return { known, refresh, error: ids.some((id) => !known.has(id)) ? load.error : "" };
}

/**
 * @param {object} props
 * @param {Wire.PageItem[]} props.items
 * @param {import("../lib/html.js").Children} [props.children] What to show without any.
 */
export function Cards({ items, children }) {
  const [limit, setLimit] = useState(PAGE);
  const first = items.slice(0, limit);
  const { known, error, refresh } = useRequests(first.flatMap((it) => it.request_id ?? []));
  // A card appears whole, so that it never grows and pushes the next one away.
  const whole = first.map((item) => ({
    ...item,
    request: known.get(item.request_id ?? "") ?? undefined,
  }));
  const entries = useSteadyList(
    whole.filter((it) => it.request || !it.request_id),
    keyOf,
    (it) => answeredHere.has(keyOf(it)) || isReplacedByRequest(it, items),
  );
  if (!entries.length && !items.length) return children;
  const more = html`<div data-row tabindex="-1">
    <button type="button" class="wide" data-key="Enter" onClick=${() => setLimit(limit + PAGE)}>
      Show more (${items.length - limit} others)
    </button>
  </div>`;
  return html`<div class="cards">
    ${entries.map(({ key, item, goneAt }) => html`<${Card} key=${key} item=${item} isGone=${goneAt !== null} />`)}
    ${items.length > limit && more}
    ${whenLoaded({ data: entries.length ? entries : undefined, error, refresh }, () => null)}
  </div>`;
}

/**
 * Changes when the element moves on the page, whatever has moved it.
 * @param {{ current: HTMLElement | null }} element
 */
function usePosition(element) {
  const redraw = useRedraw();
  const seen = useRef({ top: NaN, moves: 0 }).current;
  function look() {
    const top = element.current?.offsetTop ?? NaN;
    const hasMoved = Math.abs(top - seen.top) > 1;
    seen.top = top;
    if (hasMoved) {
      seen.moves++;
      redraw();
    }
  }
  useLayoutEffect(look);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(look);
    observer.observe(element.current?.closest("main") ?? document.body);
    return () => observer.disconnect();
  }, []);
  return seen.moves;
}

/** @param {{ item: Item, isGone: boolean }} props */
function Card({ item, isGone }) {
  const { request, target, task_id, name, since } = item;
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  const position = usePosition(element);
  /** What this page has done with the request: nothing, or it waits for an ack, or the outcome. */
  const [outcome, setOutcome] = useState({ words: "", isSending: false });
  const elsewhere = request ? "Answered elsewhere, or withdrawn" : "Done";
  const cover = outcome.words || (isGone && (outcome.isSending ? "Sending…" : elsewhere));
  useLayoutEffect(() => {
    if (cover && element.current?.contains(document.activeElement))
      element.current.focus({ preventScroll: true });
  }, [cover]);
  useLayoutEffect(() => {
    const row = element.current;
    const isUnread = item.attention === "finished" || item.attention === "failed";
    return () => {
      leaveRow(row, isUnread || answeredHere.has(keyOf(item)));
      answeredHere.delete(keyOf(item));
    };
  }, []);

  /** @type {import("./answers.js").Settle} */
  async function settle(words, send) {
    if (outcome.isSending) return;
    answeredHere.add(keyOf(item));
    setOutcome({ words: "", isSending: true });
    await send().then(
      () => setOutcome({ words, isSending: false }),
      (error) => {
        answeredHere.delete(keyOf(item));
        setOutcome({ words: "", isSending: false });
        throw error;
      },
    );
  }
  const session = store.state?.sessions.find((it) => it.target === target);
  const url = task_id ? href("tasks", task_id) : href("sessions", target ?? "");
  const label = request ? [request.label, "warn"] : ATTENTION[item.attention];
  const terminal = target && html`<${GoToTerminal} target=${target} />`;
  const readTask = () => command("task_mark_read", { task_id });
  return html`<article ref=${element} class="card" data-row tabindex="-1" aria-label="${name}: ${label[0]}">
    <${Position.Provider} value=${position}><div inert=${!!cover}>
      <header>
        <h3><a href=${url}>${name}</a></h3>
        <${Badge} label=${label} />
        <time>${since && age(since)}</time>
      </header>
      ${
        request
          ? html`<${Request} request=${request} settle=${settle} extra=${terminal} />`
          : html`<p class="summary">${item.summary}</p>
          <div class="actions">
            <a class="button" href=${url}>${task_id ? "Review" : "Open"}</a>
            ${task_id && item.attention !== "question" && html`<${Button} hotkey="m" action=${readTask}>Mark read<//>`}
            ${target && item.attention !== "approval" && html`<${MarkRead} target=${target} />`}
            ${terminal}
          </div>`
      }
      ${session && html`<${SessionKeys} target=${target} /><${Stop} session=${session} hidden />`}
      ${task_id && html`<${TaskKeys} task_id=${task_id} />${request && html`<${CancelTask} task_id=${task_id} hidden />`}`}
    </div><//>
    <div class=${cover ? "cover" : ""} role="status">${cover && html`<strong>${cover}</strong>`}</div>
  </article>`;
}
