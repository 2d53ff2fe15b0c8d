// Requests to the labelling server. scenelab/server/labelling/routes.py defines the endpoints.

import { findElement } from "scenelab/components/dom.js";

/** "label" writes labels.csv, and "review" writes a project's corrections.csv. */
export const mode = findElement("meta[name=scenelab-mode]").content;
/** Identifies the directory, since a server for another one may later use the same port. */
export const workspaceId = findElement("meta[name=scenelab-workspace]").content;

const BASE_URL = `api/${workspaceId}`;

/**
 * Return an endpoint's JSON response. With a `body`, which is a Blob or a JSON value, it is a POST.
 * @throws {Error} With the server's message, or one that says that it is unreachable.
 */
export async function requestJson(endpoint, body) {
  const options = {};
  if (body instanceof Blob) {
    Object.assign(options, { method: "POST", body });
  } else if (body !== undefined) {
    const headers = { "Content-Type": "application/json" };
    Object.assign(options, { method: "POST", headers, body: JSON.stringify(body) });
  }
  let response;
  try {
    response = await fetch(`${BASE_URL}/${endpoint}`, options);
  } catch {
    throw new Error("The server doesn't answer. Start `scenelab label` again; earlier decisions are saved.");
  }
  if (response.ok) return response.json();
  if (response.status === 404) throw new Error("The server now has another directory open. Reload the page.");
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The server answered with status ${response.status}.`);
}

/** Return the URL of an image's JPEG preview. `size` is "small" or "large". */
export function getImageUrl(path, size = "small") {
  return `${BASE_URL}/image?${new URLSearchParams({ path, size })}`;
}
