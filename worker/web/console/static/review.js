// The review loop: claim a case, renew its lease, submit a verdict, claim the next case.

import { postAction, appendId } from "./requests.js";
import { hasFocusedField } from "./keyboard.js";
import { setRefreshUrl, refreshPage, runPeriodically } from "./live.js";
import { getNote } from "./note.js";
import { getCaseElement, registerSteps, runExclusively, submitVerdict } from "./verdict.js";

const LEASE = { lease_seconds: 150 }; // A hidden tab's timers may run only once a minute.
const RENEW_INTERVAL_MS = 5000;
const CLAIM_INTERVAL_MS = 1500;
const MAX_SKIPPED_IDS = 100;
const RESUME_KEY = "resume-case-id"; // In sessionStorage: the case that was left with a note draft.

const reviewElement = document.getElementById("review");
let caseId = null;
let skippedIds = [];
let verdictCount = 0;
let isSigningOut = false;

setRefreshUrl(() => (caseId === null ? "review" : appendId("review", caseId)));

// Claims a case unless `caseId` is set, and displays it.
async function showCase() {
  try {
    caseId ??= (await postAction("claim_case", { ...LEASE, skip: skippedIds }))?.id ?? null;
  } catch {
    reviewElement.dataset.showing = "error";
    return;
  }
  if (caseId === null) {
    reviewElement.dataset.showing = skippedIds.length ? "skipped" : "none";
  } else if (await refreshPage()) {
    reviewElement.dataset.showing = "case";
    if (hasFocusedField()) return;
    scrollTo(0, 0);
    document.getElementById("case-title").focus();
  } else {
    reviewElement.dataset.showing = "error";
    await releaseCase();
  }
}

// Errors are ignored, because the lease expires anyway.
function releaseCase() {
  const id = caseId;
  caseId = null;
  return id !== null && postAction(appendId("release_case", id)).catch(() => {});
}

// Errors are ignored, because the next refresh shows that the lease is lost or the case closed.
async function renewLease() {
  if (caseId === null || getCaseElement()?.dataset.state === "ended") return;
  await postAction(appendId("renew_lease", caseId), LEASE).catch(() => {});
}

async function showNextCase() {
  caseId = null;
  await showCase();
}

async function skipCase() {
  skippedIds = [...skippedIds, caseId].slice(-MAX_SKIPPED_IDS);
  await releaseCase();
  await showCase();
}

function showSkippedCases() {
  skippedIds = [];
  runExclusively(showCase);
}

// A case with a note draft stays leased, so that a reload returns to it.
function suspendReview() {
  if (caseId !== null && getNote()) sessionStorage.setItem(RESUME_KEY, caseId);
  else releaseCase();
}

async function resumeReview() {
  caseId = sessionStorage.getItem(RESUME_KEY);
  sessionStorage.removeItem(RESUME_KEY);
  await renewLease();
  await showCase();
}

const createVerdictStep = (verdict) => async () => {
  if (!(await submitVerdict(verdict))) return;
  verdictCount += 1;
  document.getElementById("verdict-count").textContent = `${verdictCount} reviewed in this session`;
  await showNextCase();
};

registerSteps({
  fraud: createVerdictStep("fraud"),
  genuine: createVerdictStep("genuine"),
  skip: skipCase,
  next: showNextCase,
});
document.getElementById("show-skipped").addEventListener("click", showSkippedCases);
addEventListener("online", renewLease);
addEventListener("pagehide", suspendReview);
addEventListener("pageshow", (event) => event.persisted && runExclusively(resumeReview));
document.addEventListener("signout", (event) => {
  isSigningOut = true;
  event.detail.push(releaseCase());
});
runPeriodically(renewLease, RENEW_INTERVAL_MS);
runPeriodically(
  () => caseId === null && !isSigningOut && !document.hidden && runExclusively(showCase),
  CLAIM_INTERVAL_MS,
);
runExclusively(resumeReview);
