// Updates the preview while the limit and its end time are edited.

import "./console.js";
import { setRefreshUrl, refreshPage } from "./live.js";

const DEBOUNCE_MS = 200;

const form = document.getElementById("change");

if (form) {
  const { reviews } = form.elements;
  const [untilSelect, endInput] = form.elements.until;
  const setEndInputVisible = (isVisible) => (endInput.disabled = endInput.parentElement.hidden = !isVisible);
  let debounceTimer;

  setRefreshUrl(() => {
    if (!reviews.validity.valid || !endInput.validity.valid) return "capacity";
    const query = new URLSearchParams({ reviews: reviews.valueAsNumber });
    if (untilSelect.value) query.set("until", untilSelect.value === "date" ? endInput.value : untilSelect.value);
    return `capacity?${query}`;
  });
  for (const field of [reviews, untilSelect, endInput]) {
    field.addEventListener("input", () => {
      clearTimeout(debounceTimer);
      debounceTimer = setTimeout(refreshPage, DEBOUNCE_MS);
    });
  }
  untilSelect.addEventListener("change", () => setEndInputVisible(untilSelect.value === "date"));
  form.addEventListener("reset", () => setEndInputVisible(false));
}
