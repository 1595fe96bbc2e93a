// Adds and looks up list values. A URL only ever contains a value's keyed hash.

import { postAction } from "./requests.js";
import { readFormValues, showToast } from "./console.js";
import { setRefreshUrl, refreshPage } from "./live.js";

const lookUpForm = document.getElementById("look-up");
let pageUrl = "lists";

function showUrl(url) {
  if (pageUrl === url) return;
  pageUrl = url;
  refreshPage();
}

setRefreshUrl(() => pageUrl);
lookUpForm?.addEventListener("input", () => showUrl("lists")); // Clear the previous value's result.
lookUpForm?.addEventListener("submit", (event) => {
  event.preventDefault();
  postAction("hash_value", readFormValues(lookUpForm)).then(
    ({ hash }) => showUrl(`lists?hash=${hash}`),
    (error) => showToast(error.message, true),
  );
});

function describeAddition(kind, { added, extended, shortened, unchanged }) {
  const sentences = [
    [added, `Put ${added} on the ${kind} list.`],
    [extended, `Extended ${extended} on the ${kind} list.`],
    [shortened, `Shortened ${shortened} on the ${kind} list.`],
    [unchanged, `No change for ${unchanged}: already on the ${kind} list.`],
  ];
  return sentences.flatMap(([count, sentence]) => (count ? [sentence] : [])).join(" ");
}

// The list, field and duration stay selected, so the next values go where the previous ones went.
const additionForm = document.getElementById("add-values");
additionForm?.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (additionForm.ariaBusy === "true") return;
  const { values, reason, literal } = additionForm.elements;
  const errorElement = additionForm.querySelector(".error-message");
  const body = { ...readFormValues(additionForm), literal: Boolean(literal.value) };
  const submittedText = values.value;
  errorElement.replaceChildren();
  additionForm.ariaBusy = "true";
  try {
    const result = await postAction("add_to_list", body);
    if (values.value === submittedText) values.value = reason.value = literal.value = "";
    showToast(describeAddition(body.kind, result.values));
  } catch (error) {
    errorElement.textContent = error.message;
  }
  additionForm.ariaBusy = "false";
  await refreshPage();
});
