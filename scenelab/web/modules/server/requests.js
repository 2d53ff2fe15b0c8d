// Send one image to the server.

import { settings } from "scenelab/server/settings.js";

const MAX_BUSY_RETRIES = 5;
const BUSY_RETRY_DELAY_MS = 1000;
const REQUEST_TIMEOUT_MS = 180_000;

/** Return the server's record for `file`, or `{error}` if there is none. */
export async function requestPrediction(file) {
  if (file.size > settings.maxUploadBytes) {
    return { error: `an upload may have at most ${settings.maxUploadBytes / 1e6} MB` };
  }
  // Otherwise fetch would fail in the same way for an unreadable file as for a stopped server.
  const body = await file.arrayBuffer().catch(() => null);
  if (!body) return { error: "the browser can't read the file; add it again" };

  const url = `predict?top=3&preview&explain&model=${settings.modelDigest}`;
  for (let retryCount = 0; ; retryCount += 1) {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const response = await fetch(url, { method: "POST", body, signal }).catch(() => null);
    if (!response) return { error: "the server didn't answer; check that it is running, and retry" };
    if (response.status !== 503 || retryCount === MAX_BUSY_RETRIES) return parseResponse(response);
    await new Promise((resolve) => setTimeout(resolve, BUSY_RETRY_DELAY_MS));
  }
}

async function parseResponse(response) {
  const record = await response.json().catch(() => null);
  // A proxy may answer with a page or with JSON of its own.
  if (record?.decision || typeof record?.error === "string") return record;
  return { error: `the server answered with status ${response.status}` };
}
