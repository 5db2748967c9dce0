// A list whose entries do not move while somebody may be about to press one.

import { useEffect, useRef } from "./html.js";
import { useRedraw } from "./store.js";

/** An entry that has gone keeps its place this long, and until the pointer has rested this long. */
const LINGER_MS = 1200;

let [pointerAt, isPointerDown] = [-Infinity, false];
for (const name of [
  "pointerdown",
  "pointermove",
  "pointerup",
  "pointercancel",
  "touchmove",
  "wheel",
]) {
  /** @param {Event} event */
  const note = (event) => {
    pointerAt = performance.now();
    isPointerDown = event instanceof PointerEvent && event.buttons > 0;
  };
  addEventListener(name, note, { passive: true, capture: true });
}
addEventListener("blur", () => (isPointerDown = false));

/**
 * @template T
 * @typedef {{ key: string, item: T, goneAt: number | null }} Entry
 */

/**
 * New items are added at the end. Entries are removed and put in order only while all is at rest.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => boolean} isDoneWith Whether nobody is about to press an entry that has gone.
 * @returns {Entry<T>[]}
 */
export function useSteadyList(items, keyOf, isDoneWith) {
  const redraw = useRedraw();
  const shown = useRef(/** @type {Entry<T>[]} */ ([]));
  const now = performance.now();
  const wanted = new Map(
    items.map((item) => [keyOf(item), { key: keyOf(item), item, goneAt: null }]),
  );
  let entries = shown.current.map(
    (it) => wanted.get(it.key) ?? { ...it, goneAt: it.goneAt ?? now },
  );
  const keys = new Set(entries.map((it) => it.key));
  const added = [...wanted.values()].filter((it) => !keys.has(it.key));
  if (added.length && !(isPointerDown && entries.length)) {
    // A new entry takes the place of those at the end that are done with, so it need not move later.
    const last = entries.findLastIndex((it) => it.goneAt === null || !isDoneWith(it.item));
    entries = [...entries.slice(0, last + 1), ...added];
  }
  if (!isPointerDown && now - pointerAt >= LINGER_MS) {
    entries = entries.filter((it) => it.goneAt === null || now - it.goneAt < LINGER_MS);
    if (entries.every((it) => it.goneAt === null)) entries = [...wanted.values()];
  }
  shown.current = entries;

  const isSettled = shown.current.map((it) => it.key).join() === [...wanted.keys()].join();
  useEffect(() => {
    if (isSettled) return;
    const timer = setTimeout(redraw, LINGER_MS / 4);
    return () => clearTimeout(timer);
  });
  return shown.current;
}
