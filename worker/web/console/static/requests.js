// HTTP requests to the worker.

const REQUEST_TIMEOUT_MS = 40_000; // Longer than the worker waits for a verdict to be committed.

// Rejects with an error whose message is a sentence for the user.
export async function sendRequest(method, url, { body, headers } = {}) {
  const json = body && JSON.stringify(body);
  let response;
  try {
    response = await fetch(url, {
      method,
      body: json,
      headers: { "X-Requested-With": "console", "Content-Type": "application/json", ...headers },
      keepalive: json === "{}", // A lease release must outlive the page that sent it.
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
  } catch {
    throw new Error("The worker does not respond; try again.");
  }
  const responseBody = await response.json().catch(() => null);
  if (response.ok) return responseBody;
  const message = responseBody?.error ?? `the response had HTTP status ${response.status}`;
  throw new Error(`${message[0].toUpperCase()}${message.slice(1)}.`);
}

export const getDisplayedUser = (page = document) => page.querySelector(".user-name bdi")?.textContent;

// All tabs share one cookie. The worker rejects the action if the cookie is now another user's.
export function postAction(action, body = {}) {
  const headers = { "X-Displayed-User": encodeURIComponent(getDisplayedUser()) };
  return sendRequest("POST", `actions/${action}`, { body, headers });
}

export const appendId = (url, id) => `${url}?${new URLSearchParams({ id })}`;
