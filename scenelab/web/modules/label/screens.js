// Load screens. Requests that read or change labels run one at a time, in the order of the key presses.

import { mode, requestJson } from "scenelab/label/api.js";
import { showAlert } from "scenelab/label/messages.js";
import {
  readTabValue, setLoading, setScreen, setWorkspace, store, writeTabValue,
} from "scenelab/label/store.js";

export const FIRST_VIEW = mode === "review" ? "suspects" : "next";
export const narrowLayout = matchMedia("(max-width: 50rem)");
const CARD_COUNT = 24;
const NARROW_CARD_COUNT = 12;
const EXTRACTION_POLL_MS = 1000;
const IDLE_POLL_MS = 5000;

// The server gives tabs with different IDs different images.
const tabId = readTabValue("tab") ?? Math.random().toString(36).slice(2);
writeTabValue("tab", tabId);

let lastTask = Promise.resolve();
let loadCount = 0;

/** Run the async function `task` after all earlier ones, and return its promise. */
export function enqueue(task) {
  const promise = lastTask.then(task);
  lastTask = promise.catch(() => {});
  return promise;
}

/** Like `enqueue`, but the board ignores commands until `task`, which replaces the screen, has ended. */
export async function enqueueLoad(task) {
  loadCount += 1;
  setLoading(true);
  try {
    await enqueue(task);
  } catch (error) {
    showAlert(error.message);
  } finally {
    loadCount -= 1;
    setLoading(loadCount > 0);
  }
}

/** Show a screen. `request` is `{view, offset?, class_name?}`, or for a search has `text`, `path` or `file`. */
export function loadScreen(request) {
  return enqueueLoad(() => fetchScreen(request));
}

/** Like `loadScreen`, for use inside a queued task. */
export async function fetchScreen(request) {
  const { file, ...parameters } = request;
  Object.assign(parameters, { count: getCardCount(), tab_id: tabId });
  const { workspace, screen } = file instanceof Blob
    ? await requestJson(`search-by-file?${new URLSearchParams(parameters)}`, file)
    : await requestJson("screen", parameters);
  setWorkspace(workspace);
  setScreen({ ...screen, request });
}

export function loadPreviousPage() {
  const { request } = store.screen;
  if (request.offset > 0) loadScreen({ ...request, offset: Math.max(0, request.offset - getCardCount()) });
}

/** Follow the extraction's progress and other tabs' changes, for as long as the page is open. */
export async function pollWorkspace() {
  if (!document.hidden && !store.isLoading) {
    await enqueue(async () => {
      const needsScreen = store.screen.is_waiting || !store.screen.request.view;
      if (needsScreen) await fetchScreen({ view: FIRST_VIEW, ...store.screen.request });
      else setWorkspace(await requestJson("workspace"));
    }).catch(() => {}); // The next decision reports an unreachable server.
  }
  const isIdle = store.workspace.extraction?.is_complete !== false && !store.screen.is_waiting && !store.isLoading;
  setTimeout(pollWorkspace, isIdle ? IDLE_POLL_MS : EXTRACTION_POLL_MS);
}

function getCardCount() {
  return narrowLayout.matches ? NARROW_CARD_COUNT : CARD_COUNT;
}
