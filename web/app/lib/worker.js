// The page's side of the service worker.

/** Missing on plain http other than localhost, and in some private windows. */
export const workers = /** @type {ServiceWorkerContainer | undefined} */ (navigator.serviceWorker);

const NOT_INSTALLED = "The browser could not store the app. Check its connection and free space.";

export function followTappedNotifications() {
  if (workers) workers.onmessage = ({ data }) => (location.hash = `#/${data.route}`);
}

/** Installs the worker of the daemon's build, unless the browser has it already. */
export async function updateWorker() {
  if (!workers) return;
  // The first try can join an installation that began on an earlier connection, and fail with it.
  const registration = await installWorker().catch(installWorker);
  await registration.update();
}

/** Waits until a worker of any build is active. Throws if its installation fails. */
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
