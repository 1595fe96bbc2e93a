// A case's note. Its draft is kept in sessionStorage until a verdict has stored it.

const getNoteField = () => document.getElementById("note");

const getDraftKey = (field) => `note:${field.dataset.draftKey}`;

export const getNote = () => getNoteField()?.value ?? "";

// Returns an error message if the note exceeds the limit, which counts code points; otherwise "".
export function validateNote() {
  const maxLength = Number(getNoteField().dataset.maxLength);
  const length = [...getNote()].length;
  if (length <= maxLength) return "";
  const [actual, limit] = [length, maxLength].map((count) => count.toLocaleString("en"));
  return `The note has ${actual} characters, and the limit is ${limit}; shorten it.`;
}

export function deleteDraft() {
  sessionStorage.removeItem(getDraftKey(getNoteField()));
  getNoteField().value = "";
}

// The field must not take the focus during a step that may replace it.
export function setNoteEnabled(isEnabled) {
  const field = getNoteField();
  if (field) field.inert = !isEnabled;
}

function showValidationError() {
  document.getElementById("note-error").textContent = validateNote();
}

function saveDraft({ target }) {
  if (target !== getNoteField()) return;
  showValidationError();
  sessionStorage.setItem(getDraftKey(target), target.value);
}

function restoreDraft() {
  const field = getNoteField();
  if (!field || field.value) return;
  field.value = sessionStorage.getItem(getDraftKey(field)) ?? "";
  showValidationError();
}

document.addEventListener("input", saveDraft);
document.addEventListener("refreshed", restoreDraft);
restoreDraft();
