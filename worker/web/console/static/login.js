// Signs in with a pasted token, or with the one in a /login#token=… link.

import { sendRequest } from "./requests.js";

const form = document.getElementById("sign-in");
const errorElement = document.getElementById("error-message");
const requestedUrl = new URLSearchParams(location.search).get("next") ?? "";
const redirectUrl = /^[a-z]+(\?|$)/.test(requestedUrl) ? requestedUrl : "./"; // Relative URLs only.

async function signIn(pastedText) {
  form.ariaBusy = "true";
  errorElement.textContent = "";
  const token = pastedText.match(/ft_[\w-]+/)?.[0] ?? ""; // Also matches inside a URL or quotes.
  try {
    await sendRequest("POST", "session", { headers: { Authorization: `Bearer ${token}` } });
    location.replace(redirectUrl);
  } catch (error) {
    errorElement.textContent = error.message;
    form.ariaBusy = "false";
  }
}

async function signInFromUrl() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    history.replaceState(null, "", location.pathname + location.search);
    await signIn(token);
  } else if (redirectUrl === requestedUrl) {
    // A cross-site navigation omits the SameSite cookie; a same-origin request sends it.
    const response = await fetch(requestedUrl);
    if (!response.redirected) location.replace(requestedUrl);
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(form.elements.token.value);
});
addEventListener("hashchange", signInFromUrl);
signInFromUrl();
