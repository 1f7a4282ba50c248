// Who is signed in, what the console offers them, and signing out.

import { CallError, get, repeat } from "./api.js";
import { find, h } from "./dom.js";
import { visible } from "./format.js";
import { refreshMillis } from "./refresh.js";
import { badge } from "./widgets.js";

/** @import { Reads } from "./replies.js" */

/** It is undefined if the node did not say, and then each page says what is wrong. */
export const session = get("session", {}).catch(() => undefined);

/** @type {Record<string, [text: string, why: string] | undefined>} */
const modeNotes = {
  "read-only": ["Read-only", "This node has http.console.mode=read-only."],
  write: ["Limited actions", "To alter, delete and reset from here, this node needs a login or http.console.mode=manage."],
};

/**
 * Fills in the page's header, as soon as the node says who is signed in.
 * @param {() => void} signOutClicked
 */
export function showSession(signOutClicked) {
  const asking = new AbortController();
  return repeat(asking.signal, refreshMillis, async () => {
    fillHeader((await session) ?? (await get("session", {})), signOutClicked);
    asking.abort();
  }, () => {});
}

/**
 * The style sheet hides the buttons that the mode does not allow.
 * @param {Reads["session"]} known
 * @param {() => void} signOutClicked
 */
function fillHeader(known, signOutClicked) {
  const [name, note] = [visible(known.principal.replace(/^User:/, "")), modeNotes[known.mode]];
  const anonymous = name === "ANONYMOUS";
  document.documentElement.dataset.mode = known.mode;
  find("#nav-cluster", HTMLElement).hidden = !known.seesCluster;
  find("#nav-security", HTMLElement).hidden = !known.seesCluster && !known.seesQuotas;
  find("#session", HTMLElement).replaceChildren(
    note ? h("span", { title: note[1] }, badge(note[0], "faint")) : "",
    h("span", { class: "who" }, `${anonymous ? "anonymous" : name} on node ${known.node}`),
    anonymous ? "" : h("button", { id: "sign-out", type: "button", class: "link", click: signOutClicked }, "Sign out"));
}

/** The name and the password that replace the user's in the browser. Package authn knows them too. */
const signedOut = "millrace-signed-out";

/** Has the browser forget its password, and throws unless the node then refuses it. */
export async function forgetLogin() {
  await new Promise((ended) => {
    const request = new XMLHttpRequest(); // fetch takes no name and password
    request.open("POST", new URL("api/sign-out", location.origin + location.pathname), true, signedOut, signedOut);
    request.setRequestHeader("Millrace-Console", "1");
    request.timeout = 10_000;
    request.addEventListener("loadend", ended);
    request.send();
  });
  const status = await get("session", {}).then(() => 200, (error) => (error instanceof CallError ? error.status : 0));
  if (status === 200) {
    throw new Error("You are still signed in, by a certificate or a proxy's login, which a page cannot withdraw. " +
      "Sign out at the proxy, or close the browser.");
  }
  if (status !== 401) {
    throw new Error("You may still be signed in, since this node does not answer. Try again, or close the browser.");
  }
}
