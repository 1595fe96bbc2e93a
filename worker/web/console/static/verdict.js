// A case's buttons, on the case page and on the review page. Each one runs a "step".

import { postAction, appendId } from "./requests.js";
import { showToast } from "./console.js";
import { isFollowedByText, waitUntilInputIdle } from "./keyboard.js";
import { refreshPage } from "./live.js";
import { deleteDraft, getNote, setNoteEnabled, validateNote } from "./note.js";

const main = document.getElementById("main");
let readyCaseElement = null; // The case that has been displayed long enough to accept a step.

export const getCaseElement = () => document.getElementById("case");

// Runs one step at a time. Input during a step is discarded, never queued for the next case.
export async function runExclusively(step) {
  if (main.ariaBusy === "true") return;
  main.ariaBusy = "true";
  try {
    await step();
    while (isCaseUnseen()) {
      const caseElement = getCaseElement();
      await waitUntilInputIdle();
      readyCaseElement = caseElement;
    }
  } finally {
    main.ariaBusy = "false";
  }
}

const isCaseUnseen = () => getCaseElement()?.checkVisibility() && getCaseElement() !== readyCaseElement;

// `steps` maps each value of `data-step` to an async function.
export function registerSteps(steps) {
  main.addEventListener("click", (event) => {
    const step = steps[event.target.closest("[data-step]")?.dataset.step];
    if (!step || getCaseElement() !== readyCaseElement) return;
    const isShortcut = !event.isTrusted; // keyboard.js dispatches a click for a shortcut.
    runExclusively(async () => {
      setNoteEnabled(false);
      try {
        if (isShortcut && (await isFollowedByText())) {
          reportIgnoredShortcut();
        } else if (getCaseElement() === readyCaseElement) {
          await step();
        }
      } finally {
        setNoteEnabled(true);
      }
    });
  });
  document.addEventListener("refreshed", delayStepsForUnseenCase);
  document.addEventListener("shortcutignored", reportIgnoredShortcut);
}

function reportIgnoredShortcut() {
  showToast("That looked like text, so the shortcut was ignored. Press N to write a note.", true);
}

export const delayStepsForUnseenCase = () => isCaseUnseen() && runExclusively(() => {});

// Resolves to whether this verdict and note closed the case. If not, both stay on screen.
export async function submitVerdict(verdict) {
  const { id: idJson, reviewer } = getCaseElement().dataset;
  const id = JSON.parse(idJson);
  const note = getNote();
  let errorMessage = validateNote();
  if (!errorMessage) {
    errorMessage = await postAction(appendId("give_verdict", id), { verdict, note }).then(
      (closedCase) => describeEarlierVerdict(closedCase, reviewer, note),
      (error) => `Your verdict is not confirmed. ${error.message}`,
    );
  }
  if (errorMessage) {
    showToast(errorMessage, true);
    await refreshPage();
    return false;
  }
  deleteDraft();
  showToast(`${id} is ${verdict === "fraud" ? "declined as fraud" : "approved as genuine"}.`);
  return true;
}

// The API accepts a verdict that agrees with an earlier one, but stores only the earlier one.
function describeEarlierVerdict(closedCase, reviewer, note) {
  const isNoteDropped = note !== "" && note !== closedCase.note;
  if (closedCase.reviewer === reviewer && !isNoteDropped) return "";
  const actor = closedCase.reviewer === reviewer ? "You" : (closedCase.reviewer ?? "Another reviewer");
  return `${actor} had already judged this case ${closedCase.verdict}.${isNoteDropped ? " Your note was not saved." : ""}`;
}
