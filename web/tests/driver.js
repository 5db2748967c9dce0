// Drives Chromium for the Rust tests. Each line of input is a call, and each line of output its result.

import { join } from "node:path";
import { createInterface } from "node:readline";
import axe from "axe-core";
import { chromium } from "playwright-core";
import { fakeSubscription, readPush } from "./push.js";

const PATIENCE_MS = 45_000;

// A profile on disk, since a private window can neither install an app nor show a notification.
const context = await chromium.launchPersistentContext(
  join(process.env.HOME ?? "", `chromium-${process.pid}`),
  {
    executablePath: "/usr/bin/chromium",
    args: ["--host-resolver-rules=MAP *.example 127.0.0.1"],
    permissions: ["notifications"],
    hasTouch: process.argv.includes("--phone"),
    isMobile: process.argv.includes("--phone"),
    viewport: process.argv.includes("--phone")
      ? { width: 360, height: 740 }
      : { width: 1360, height: 860 },
  },
);
context.setDefaultTimeout(PATIENCE_MS);

/** What no page may do: throw, break its policy, open a native dialog, or load from elsewhere. */
const faults = /** @type {string[]} */ ([]);
context.on("weberror", (error) => faults.push(`${error.error().stack}`));
context.on(
  "console",
  (message) => /Content Security Policy/.test(message.text()) && faults.push(message.text()),
);
context.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
context.on("request", (request) => {
  if (request.serviceWorker() || request.isNavigationRequest()) return;
  const own = new URL(request.frame().url()).origin;
  if (new URL(request.url()).origin !== own) faults.push(`a request to ${request.url()}`);
});

/** @typedef {import("playwright-core").Page} Page */
const pages = /** @type {Page[]} */ ([]);
let failedDownloads = 0;

/** @type {Record<string, (page: Page, ...values: any[]) => unknown>} */
const calls = {
  open: async () => pages.push(await context.newPage()) - 1,
  goto: async (page, url) => (await page.goto(url))?.status(),
  reload: (page) => page.reload().then(() => null),
  back: (page) => page.goBack().then(() => null),
  click: (page, selector) => page.locator(selector).click(),
  fill: (page, selector, text) => page.locator(selector).fill(text),
  press: (page, key) => page.keyboard.press(key),
  sees: (page, selector) => page.locator(selector).first().waitFor(),
  lacks: (page, selector) => page.locator(selector).first().waitFor({ state: "hidden" }),
  texts: (page, selector) => page.locator(selector).allInnerTexts(),
  value: (page, selector) => page.locator(selector).inputValue(),
  box: (page, selector) => page.locator(selector).boundingBox(),
  mouse: (page, x, y, isDown) =>
    page.mouse.move(x, y).then(() => (isDown ? page.mouse.down() : page.mouse.up())),
  evaluate: (page, source) => page.evaluate(source),
  offline: (_, isOffline) => context.setOffline(isOffline),
  theme: (page, colorScheme) => page.emulateMedia({ colorScheme }),
  screenshot: (page, path) => page.screenshot({ path }).then(() => null),
  faults: () => faults.splice(0),
  text: (page) => page.locator("body").innerText(),
  readPush: (_, head, body) => readPush(head, Buffer.from(body)),
  fakeSubscription: (page, endpoint) => fakeSubscription(page, endpoint),

  async breakDownload(_, path) {
    failedDownloads = 0;
    await context.route(`**/${path}`, (route) => route.abort().then(() => failedDownloads++));
  },
  mendDownloads: () => context.unrouteAll({ behavior: "wait" }),
  failedDownloads: () => failedDownloads,

  // Headless Chromium never hides a tab.
  hide: (page, hidden) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, hidden),

  /** What axe finds serious, and whether the page scrolls sideways. */
  async audit(page) {
    await page.evaluate(`if (!window.axe) { ${axe.source} }`);
    /** @type {import("axe-core").AxeResults} */
    const { violations } = await page.evaluate(
      `axe.run({ resultTypes: ["violations"], preload: false })`,
    );
    const serious = violations.filter((it) => it.impact === "serious" || it.impact === "critical");
    const found = serious.flatMap((it) =>
      it.nodes.map((node) => `${it.id}: ${node.html} ${node.failureSummary}`),
    );
    const width = await page.evaluate(() => document.documentElement.scrollWidth);
    return width > (page.viewportSize()?.width ?? 0) ? [...found, `it is ${width} px wide`] : found;
  },

  async installErrors(page) {
    const session = await context.newCDPSession(page);
    return (await session.send("Page.getInstallabilityErrors")).installabilityErrors;
  },

  async deliverPush(page, data) {
    const scope = await page.evaluate(async () => (await navigator.serviceWorker.ready).scope);
    const session = await context.newCDPSession(page);
    const registered = new Promise((done) =>
      session.on("ServiceWorker.workerRegistrationUpdated", ({ registrations }) =>
        registrations
          .filter((it) => it.scopeURL === scope)
          .forEach((it) => done(it.registrationId)),
      ),
    );
    await session.send("ServiceWorker.enable");
    const [origin, registrationId] = [new URL(page.url()).origin, await registered];
    await session.send("ServiceWorker.deliverPushMessage", { origin, registrationId, data });
  },

  /** Taps the notification that is shown, as far as a test can: it has no leave to focus a window. */
  async tapNotification() {
    await context.serviceWorkers()[0]?.evaluate(`(async () => {
      const [notification] = await registration.getNotifications();
      const event = new NotificationEvent("notificationclick", { notification });
      dispatchEvent(Object.assign(event, { waitUntil: (done) => done.catch(() => {}) }));
    })()`);
  },

  /** Presses a key, and gives the milliseconds from its event to the next frame's end. */
  async timeKey(page, key) {
    await page.evaluate(() => {
      const timed = new Promise((done) => {
        /** @param {Event} event */
        const afterPaint = (event) =>
          requestAnimationFrame(() => setTimeout(() => done(performance.now() - event.timeStamp)));
        addEventListener("keydown", afterPaint, { once: true, capture: true });
      });
      Object.assign(window, { timed });
    });
    await page.keyboard.press(key);
    return page.evaluate("timed");
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, page, ...values] = JSON.parse(line);
  try {
    const call = calls[name] ?? (() => Promise.reject(new Error(`there is no call ${name}`)));
    console.log(
      JSON.stringify({
        result: (await call(/** @type {Page} */ (pages[page]), ...values)) ?? null,
      }),
    );
  } catch (error) {
    console.log(JSON.stringify({ error: [`${error}`, ...faults].join("\n") }));
  }
}
await context.close();
