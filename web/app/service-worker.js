// Shows push messages, and lets the page open while the daemon cannot be reached.

// The daemon fills these in, so each build of the app has a new worker.
const BUILD = "%BUILD%";
const FILES = "%FILES%".split(" ");

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));
const scope = worker.registration.scope;
const cacheName = `${scope} ${BUILD}`;

worker.addEventListener("install", (event) => event.waitUntil(install()));
worker.addEventListener("activate", (event) => event.waitUntil(activate()));

/** If one file fails, none is kept, and the earlier worker stays with its whole copy. */
async function install() {
  await (await caches.open(cacheName)).addAll(FILES);
  await worker.skipWaiting();
}

async function activate() {
  // Another ccbridge can be served under another path of this origin.
  const own = (await caches.keys()).filter((name) => name.startsWith(`${scope} `));
  await Promise.all(own.filter((name) => name !== cacheName).map((name) => caches.delete(name)));
  await worker.clients.claim();
}

// Every push must show a notification, or iOS ends the subscription.
worker.addEventListener("push", (event) => {
  /** @type {{ title: string, body: string, route: string }} */
  const { title, body, route } = event.data?.json() ?? { title: "ccbridge", route: "inbox" };
  const options = { body, tag: route, data: route, icon: "icon.png", renotify: true };
  event.waitUntil(worker.registration.showNotification(title, options));
});

worker.addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(openRoute(event.notification.data));
});

/** @param {string} route */
async function openRoute(route) {
  const windows = await worker.clients.matchAll({ type: "window" });
  const page = windows.find((window) => window.url.startsWith(scope));
  page?.postMessage({ route });
  await (page ? page.focus() : worker.clients.openWindow(`${scope}#/${route}`));
}

worker.addEventListener("fetch", (event) => {
  if (event.request.method === "GET") event.respondWith(freshOrCached(event.request));
});

/** @param {Request} request */
async function freshOrCached(request) {
  const fresh = await fetch(request).catch(() => Response.error());
  // A proxy answers 502 while the daemon is down.
  const isDown = fresh.type === "error" || fresh.status >= 500;
  return (isDown && (await caches.match(request.url, { cacheName, ignoreSearch: true }))) || fresh;
}
