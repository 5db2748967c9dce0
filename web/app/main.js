import { html, render } from "./lib/html.js";
import { listenForKeys } from "./lib/keys.js";
import { stayConnected } from "./lib/stream.js";
import { followTappedNotifications } from "./lib/worker.js";
import { App } from "./views/app.js";
import { pairFromLink } from "./views/pair.js";

pairFromLink();
addEventListener("hashchange", pairFromLink);
const root = /** @type {HTMLElement} */ (document.getElementById("app"));
root.replaceChildren();
render(html`<${App} />`, root);
stayConnected();
listenForKeys();
followTappedNotifications();
