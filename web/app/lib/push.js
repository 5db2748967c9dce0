// This browser's push subscription.

import { changeDevice } from "./api.js";
import { installWorker, workers } from "./worker.js";

/** Why this browser cannot get notifications, or nothing. */
export function whyNoPush() {
  if (!isSecureContext) return "Notifications need an https address.";
  if (!workers || !("PushManager" in window)) {
    return "This browser has no notifications here. On an iPhone, add the page to the home screen and pair it there.";
  }
  const isBlocked = Notification.permission === "denied";
  return isBlocked
    ? "Notifications are blocked. Allow them in the browser's settings for this site."
    : "";
}

async function subscription() {
  return (await workers?.getRegistration())?.pushManager?.getSubscription();
}

/** @param {string} key The daemon's key for this device. */
export async function turnOnPush(key) {
  if ((await Notification.requestPermission()) !== "granted") {
    throw new Error(
      "The browser did not allow notifications. Allow them in its settings for this site.",
    );
  }
  // A subscription from an earlier pairing has another key.
  await (await subscription())?.unsubscribe();
  const manager = (await installWorker()).pushManager;
  const made = await manager.subscribe({ userVisibleOnly: true, applicationServerKey: key });
  const { p256dh = "", auth = "" } = made.toJSON().keys ?? {};
  await changeDevice({ change: "push", subscription: { endpoint: made.endpoint, p256dh, auth } });
}

export async function turnOffPush() {
  await changeDevice({ change: "push", subscription: null });
  await (await subscription())?.unsubscribe();
}

/**
 * A push cannot clear a notification, so the open page does.
 * @param {Wire.PageState} state
 */
export async function closeOldNotifications({ inbox }) {
  const shown = (await (await workers?.getRegistration())?.getNotifications?.()) ?? [];
  /** @param {string} route */
  const isWaiting = (route) =>
    inbox.some((it) =>
      [it.request_id, it.target, it.task_id].includes(
        decodeURIComponent(route.split("/")[1] ?? ""),
      ),
    );
  shown.filter((it) => !isWaiting(it.data)).forEach((it) => it.close());
}
