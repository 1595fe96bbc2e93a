// Keyboard shortcuts, and the guards that keep typed text and repeated input from triggering them.

export const INPUT_DELAY_MS = 500; // A new control ignores input for this long.
const TYPING_TIMEOUT_MS = 1000; // Shortcuts are disabled for this long after a character of text.
const CONFIRMATION_DELAY_MS = 300; // A step's shortcut is cancelled if text follows within this time.

let typingUntil = 0;
let lastInputTime = 0;

export const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

const isField = (element) => element?.matches("input, textarea, select") ?? false;

export const hasFocusedField = (node = document) =>
  isField(document.activeElement) && node.contains(document.activeElement);

// Resolves once the page has been visible for INPUT_DELAY_MS with no key press, click or typing.
export async function waitUntilInputIdle() {
  lastInputTime = performance.now();
  for (;;) {
    if (document.hidden) lastInputTime = performance.now();
    const remainingMs = Math.max(lastInputTime + INPUT_DELAY_MS, typingUntil) - performance.now();
    if (remainingMs <= 0) return;
    await sleep(Math.min(remainingMs, INPUT_DELAY_MS));
  }
}

// Resolves to whether the shortcut that was just pressed was the first letter of a word.
export async function isFollowedByText() {
  await sleep(CONFIRMATION_DELAY_MS);
  return performance.now() < typingUntil;
}

// On a layout without Latin letters, a letter key stands for the one at its QWERTY position.
function getShortcutKey({ key, code }) {
  const isNonLatin = key === "Process" || /^[^\p{ASCII}\p{Script=Latin}]+$/u.test(key);
  return (isNonLatin && /^Key[A-Z]$/.test(code) ? code.at(-1) : key).toLowerCase();
}

const findShortcutTarget = (key) =>
  [...document.querySelectorAll("[aria-keyshortcuts]")].find(
    (element) => element.ariaKeyShortcuts === key && element.checkVisibility(),
  );

function handleKeyDown(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (!event.key || (hasModifier && !event.getModifierState("AltGraph"))) return;
  const now = performance.now();
  const key = getShortcutKey(event);
  const isText = [...key].length === 1 || ["backspace", "dead", "process"].includes(key);
  const wasTyping = now < typingUntil;

  if (key === "escape" && !event.isComposing) {
    typingUntil = 0;
    if (isField(event.target)) event.target.blur();
    return;
  }
  if (isField(event.target)) {
    if (isText) typingUntil = now + TYPING_TIMEOUT_MS;
    return;
  }
  lastInputTime = now;
  const activatesButton = event.target.matches("button") && [" ", "enter"].includes(key);
  if (activatesButton && (event.repeat || (wasTyping && isText))) event.preventDefault();
  if (event.repeat || !isText || (activatesButton && !wasTyping)) return;

  const target = findShortcutTarget(key);
  const isStepPending = document.getElementById("main").ariaBusy === "true";
  if (isField(target) && !target.closest("[inert]")) {
    event.preventDefault();
    target.focus();
  } else if (!target || wasTyping || (isStepPending && !target.dataset.step)) {
    typingUntil = now + TYPING_TIMEOUT_MS;
    if (target?.dataset.step) document.dispatchEvent(new Event("shortcutignored"));
  } else {
    event.preventDefault();
    target.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
  }
}

// The second click of a double click may hit a button that has replaced the first one.
function suppressRepeatedClick(event) {
  if (event.detail > 1 && event.target.closest("main button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

export function installInputHandlers() {
  document.addEventListener("keydown", handleKeyDown);
  document.addEventListener("pointerdown", () => (lastInputTime = performance.now()));
  document.addEventListener("click", suppressRepeatedClick, { capture: true });
}
