// Behaviour shared by all pages: polling, form submission, shortcuts and sign-out.

import { postAction, sendRequest } from "./requests.js";
import { installInputHandlers } from "./keyboard.js";
import { refreshPage, runPeriodically } from "./live.js";

const TOAST_DURATION_MS = 5000;
const ERROR_TOAST_DURATION_MS = 15_000;

const toastElement = document.getElementById("toast");
let toastTimer;

// A toast may quote an id or a name from a JSON response. Joiners are part of some words.
const escapeText = (text) =>
  text.replace(/(?![\u200c\u200d])[\p{Cc}\p{Cf}]/gu, (character) => {
    const code = character.codePointAt(0);
    const [prefix, digitCount] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return `\\${prefix}${code.toString(16).padStart(digitCount, "0")}`;
  });

export function showToast(text = "", isError = false) {
  toastElement.textContent = escapeText(text);
  toastElement.classList.toggle("bad", isError);
  clearTimeout(toastTimer);
  const durationMs = isError ? ERROR_TOAST_DURATION_MS : TOAST_DURATION_MS;
  toastTimer = setTimeout(() => (toastElement.textContent = ""), durationMs);
}

function readFieldValue(field) {
  if (field.type === "number") return field.valueAsNumber;
  if (field.type === "textarea") return field.value.match(/\S.*/g); // One value per line.
  return field.value;
}

// Empty fields are omitted. If two fields have the same name, the last one is used.
export function readFormValues(form) {
  const filledFields = [...form.elements].filter((field) => field.name && field.value && !field.disabled);
  return Object.fromEntries(filledFields.map((field) => [field.name, readFieldValue(field)]));
}

async function submitForm(event) {
  const form = event.target;
  const { action, done: successMessage, confirm: question } = form.dataset;
  if (!action) return;
  event.preventDefault();
  if (form.ariaBusy === "true" || (question && !confirm(question))) return;
  const errorElement = form.querySelector(".error-message");
  errorElement?.replaceChildren();
  form.ariaBusy = "true";
  try {
    const body = readFormValues(form);
    await postAction(action, body);
    // A reset would discard text that was typed during the request.
    if (JSON.stringify(readFormValues(form)) === JSON.stringify(body)) form.reset();
    showToast(successMessage);
  } catch (error) {
    if (errorElement) errorElement.textContent = error.message;
    else showToast(error.message, true);
  }
  await refreshPage();
  form.ariaBusy = "false";
}

// Listeners of "signout" may add promises to `detail`; the session is deleted once they settle.
async function signOut() {
  const pendingRequests = [];
  document.dispatchEvent(new CustomEvent("signout", { detail: pendingRequests }));
  await Promise.allSettled(pendingRequests);
  try {
    await sendRequest("DELETE", "session");
  } catch (error) {
    showToast(`You are still signed in. ${error.message}`, true);
    return;
  }
  sessionStorage.clear(); // Note drafts must not outlive the session on a shared computer.
  location.assign("login");
}

installInputHandlers();
document.addEventListener("submit", submitForm);
document.getElementById("sign-out").addEventListener("click", signOut);
document.querySelector(".sidebar [aria-current]")?.scrollIntoView({ block: "nearest" });
document.addEventListener("visibilitychange", () => document.hidden || refreshPage());
runPeriodically(() => document.hidden || refreshPage());
