// Chooses the page from the address, and keeps the theme.

import { clusterPage } from "./cluster.js";
import { find, h } from "./dom.js";
import { groupPage, groupsPage } from "./groups.js";
import { outcome } from "./outcomes.js";
import { schemaPage, schemasPage } from "./schemas.js";
import { securityPage } from "./security.js";
import { forgetLogin, session, showSession } from "./session.js";
import { topicPage, topicsPage } from "./topics.js";
import { heading, link, messageOf } from "./widgets.js";

/** @import { Visit } from "./widgets.js" */

/** The pages by path. Each function resolves once its page shows data. */
const pages = new Map([["", firstPage], ["topics", topicsPage], ["topic", topicPage], ["groups", groupsPage], ["group", groupPage],
  ["schemas", schemasPage], ["schema", schemaPage], ["security", securityPage]]);

/**
 * The cluster's page, or the topics for a user who may not see it.
 * @param {Visit} visit
 */
async function firstPage(visit) {
  const known = await Promise.race([session, new Promise((ended) => setTimeout(ended, sessionWaitMillis))]);
  if (visit.signal.aborted) {
    return;
  }
  if (known?.seesCluster === false) {
    history.replaceState(null, "", link("topics"));
    await open(false);
  } else {
    await clusterPage(visit);
  }
}

/** After this, the cluster's page opens anyway, and says that the node is slow. */
const sessionWaitMillis = 2000;

/** @param {Visit} visit */
async function missingPage(visit) {
  visit.main.append(heading("There is no such page"));
}

const main = find("main", HTMLElement);
let current = new AbortController();

/** @param {boolean} moveFocus */
async function open(moveFocus) {
  current.abort();
  current = new AbortController();
  const { signal } = current;
  const [path = "", ...rest] = location.hash.replace(/^#\/?/, "").split("?");
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = tab.getAttribute("data-section")?.split(" ").includes(path) ? "page" : null;
  }
  document.querySelector("dialog")?.close();
  const focused = main.contains(document.activeElement) ? document.activeElement?.id : "";
  main.replaceChildren();
  main.ariaBusy = "true";
  if (moveFocus) {
    main.focus({ preventScroll: true });
  }
  await (pages.get(path) ?? missingPage)({ main, path, parameters: Object.fromEntries(new URLSearchParams(rest.join("?"))), signal });
  if (!signal.aborted) {
    main.ariaBusy = "false";
    if (focused && document.activeElement === main) {
      document.getElementById(focused)?.focus({ preventScroll: true }); // a tab, sort or pager link keeps the keyboard focus
    }
  }
}

const follow = () => open(true);
const signingOut = outcome();

/** Leaves nothing on the page that the user was shown. */
async function signOut() {
  current.abort(); // a refresh could give the browser the old password back
  try {
    await forgetLogin();
  } catch (error) {
    signingOut.report("bad", messageOf(error));
    await open(false);
    return;
  }
  current.abort();
  removeEventListener("hashchange", follow);
  history.replaceState(null, "", "#/");
  for (const selector of ["header nav", "#session", "#outcomes"]) {
    find(selector, HTMLElement).replaceChildren();
  }
  const again = h("a", { id: "sign-in", href: location.origin + location.pathname }, "Sign in again");
  main.replaceChildren(heading("You have signed out"), h("p", {}, again));
  again.focus();
}

function keepTheme() {
  const theme = find("#theme", HTMLSelectElement);
  /** @param {(storage: Storage) => void} use */
  const withStorage = (use) => {
    try {
      use(localStorage);
    } catch {
      // A browser that forbids storage forgets the choice.
    }
  };
  withStorage((storage) => (theme.value = storage.getItem("millrace-theme") ?? ""));
  document.documentElement.dataset.theme = theme.value;
  theme.addEventListener("change", () => {
    document.documentElement.dataset.theme = theme.value;
    withStorage((storage) => storage.setItem("millrace-theme", theme.value));
  });
}

keepTheme();
find("#skip", HTMLButtonElement).addEventListener("click", () => main.focus());
addEventListener("hashchange", follow);
addEventListener("keydown", (event) => {
  const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const search = document.getElementById("search");
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !typing && search) {
    event.preventDefault();
    search.focus();
  }
});
open(false);
showSession(signOut);
