// Polls the worker for the current page, and updates the page's [data-live] regions from it.

import { hasFocusedField, INPUT_DELAY_MS, sleep } from "./keyboard.js";
import { morphNode } from "./morph.js";
import { getDisplayedUser } from "./requests.js";

const POLL_INTERVAL_MS = 3000;
const FETCH_TIMEOUT_MS = 20_000;

let getRefreshUrl = () => location.href;
let lastRefresh = Promise.resolve();

export function setRefreshUrl(getUrl) {
  getRefreshUrl = getUrl;
}

// Resolves to whether the page is up to date. Refreshes run in order, so the last one is shown.
export function refreshPage() {
  return (lastRefresh = lastRefresh.then(updatePage));
}

export async function runPeriodically(callback, intervalMs = POLL_INTERVAL_MS) {
  for (;;) {
    await sleep(intervalMs);
    await callback();
  }
}

async function updatePage() {
  const url = getRefreshUrl();
  const page = await fetchPage(url).catch(() => null);
  const isConsolePage = Boolean(page?.getElementById("navigation"));
  const isAnotherUser = isConsolePage && getDisplayedUser(page) !== getDisplayedUser();
  const isSignedOut = isAnotherUser || Boolean(page?.getElementById("sign-in"));
  document.getElementById("offline").hidden = isConsolePage || isSignedOut;
  document.getElementById("signed-out").hidden = !isSignedOut;
  if (isSignedOut) reloadUnlessEditing(); // The reload shows the sign-in form, or the new user.
  if (isSignedOut || !isConsolePage || url !== getRefreshUrl()) return false;

  const isErrorPage = Boolean(page.getElementById("error-page"));
  if (document.getElementById("error-page") && !isErrorPage) reloadUnlessEditing();
  const previousActions = getFormActions();
  for (const region of document.querySelectorAll("[data-live]")) {
    const source = page.getElementById(region.id);
    if (source) morphNode(region, source);
  }
  for (const [form, action] of getFormActions()) {
    if (previousActions.get(form) !== action && !hasFocusedField(form)) delayInput(form);
  }
  document.dispatchEvent(new Event("refreshed"));
  return !isErrorPage;
}

async function fetchPage(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function reloadUnlessEditing() {
  if (!hasFocusedField()) location.reload();
}

const getFormActions = () =>
  new Map([...document.querySelectorAll("form[data-action]")].map((form) => [form, form.dataset.action]));

// A click that was aimed at the previous content must not submit a new or changed form.
function delayInput(form) {
  form.inert = true;
  setTimeout(() => (form.inert = false), INPUT_DELAY_MS);
}
