// The page's side of the service worker.

/** Missing on plain http, and in some private windows. */
export const workers = /** @type {ServiceWorkerContainer | undefined} */ (navigator.serviceWorker);

const NOT_INSTALLED = "The browser could not store the app. Check its connection and free space.";

export function followTappedNotifications() {
  if (workers) workers.onmessage = ({ data }) => (location.hash = `#/${data.route}`);
}

/** Does nothing if a worker is installed. The browser updates that one when a page loads. */
export async function installWorker() {
  const registration = await navigator.serviceWorker.register("service-worker.js");
  while (!registration.active) {
    const worker = registration.installing ?? registration.waiting;
    if (!worker) throw new Error(NOT_INSTALLED);
    await new Promise((done) => worker.addEventListener("statechange", done, { once: true }));
    if (worker.state === "redundant") throw new Error(NOT_INSTALLED);
  }
  return registration;
}
