// Save decisions, and undo them.
//
// An edit is `{changes: [{path, before, after}], setup_change}`. The server applies a change only if
// the file still has its `before`, and answers with the edit that it applied. Undo sends the inverse.

import { formatCount } from "scenelab/components/format.js";
import { mode, requestJson } from "scenelab/label/api.js";
import { hideAlert, showAlert, showStatus } from "scenelab/label/messages.js";
import { enqueue, enqueueLoad } from "scenelab/label/screens.js";
import {
  publish, readTabValue, selectCard, setScreen, setWorkspace, store, subscribe, writeTabValue,
} from "scenelab/label/store.js";

const FILE_NAME = mode === "review" ? "corrections.csv" : "labels.csv";
const MAX_UNDO_COUNT = 100;

const undoStack = readTabValue("undo") ?? [];
// A card shows its new annotation at once. While requests for it are queued, `unsavedEdits` has their
// `count`, and the `annotation` that the file is known to have.
const unsavedEdits = new Map();

subscribe("cards", () => {
  document.body.dataset.saving = unsavedEdits.size > 0;
});
addEventListener("beforeunload", (event) => {
  if (unsavedEdits.size > 0) event.preventDefault();
});

export function canUndo() {
  return undoStack.length > 0;
}

/**
 * Change the annotations of `cards`, and resolve to whether every change was saved.
 * @param {(card: object) => {label: string, is_skipped?: boolean}} getAnnotation
 */
export function saveAnnotations(cards, getAnnotation) {
  const { screen } = store;
  const changes = cards.map((card) => {
    const { label, is_skipped: isSkipped = false } = getAnnotation(card);
    const before = card.annotation;
    const split = label || isSkipped ? before.split || (card.is_random ? "test" : "train") : "";
    if (!unsavedEdits.has(card)) unsavedEdits.set(card, { count: 0, annotation: before });
    unsavedEdits.get(card).count += 1;
    card.annotation = { label, split, is_skipped: isSkipped };
    return { path: card.path, before, after: card.annotation };
  });
  publish("cards");

  return enqueue(async () => {
    let annotations = {};
    try {
      const result = await requestJson("edit", { changes });
      ({ annotations } = result);
      recordResult(result, screen);
      if (result.conflicts.length === 0) showStatus(`Saved ${formatCount(cards.length, "image")} to ${FILE_NAME}`);
      return result.conflicts.length === 0;
    } catch (error) {
      showStatus("");
      showAlert(`Not saved. ${error.message}`);
      return false;
    } finally {
      for (const card of cards) settleCard(card, annotations);
      publish("cards");
    }
  });
}

/** Send a command of the `classes` endpoint. The promise rejects with the server's message. */
export function saveClasses(command) {
  return enqueue(async () => {
    const result = await requestJson("classes", command);
    recordResult(result, store.screen);
    showAnnotations(result.annotations);
  });
}

/** Revert this tab's last edit, and return to its screen. */
export function undoEdit() {
  return enqueueLoad(async () => {
    if (!canUndo()) return;
    const { edit, screen } = undoStack.at(-1);
    const result = await requestJson("edit", {
      changes: edit.changes.map(swapSides),
      setup_change: edit.setup_change && swapSides(edit.setup_change),
    });
    undoStack.pop();
    writeTabValue("undo", undoStack);
    showResult(result);
    if (screen !== store.screen) setScreen(screen);
    showAnnotations(result.annotations);
    selectCard(store.cards.findIndex(({ path }) => Object.hasOwn(result.annotations, path)));
    showStatus(edit.setup_change ? "Undid the change of classes" : `Undid ${formatCount(edit.changes.length, "image")}`);
  });
}

function swapSides({ before, after, ...rest }) {
  return { ...rest, before: after, after: before };
}

function recordResult(result, screen) {
  if (result.edit.changes.length > 0 || result.edit.setup_change) {
    undoStack.push({ edit: result.edit, screen });
    undoStack.splice(0, undoStack.length - MAX_UNDO_COUNT);
    writeTabValue("undo", undoStack);
  }
  showResult(result);
}

function showResult({ workspace, conflicts }) {
  setWorkspace(workspace);
  if (conflicts.length === 0) {
    hideAlert();
    return;
  }
  showStatus("");
  showAlert(`Not changed: ${formatCount(conflicts.length, "image")} that another tab or program had labelled `
    + "differently. The screen now shows what is saved.");
}

function showAnnotations(annotations) {
  for (const card of store.cards) {
    if (Object.hasOwn(annotations, card.path)) card.annotation = annotations[card.path];
  }
  publish("cards");
}

/** After a card's last queued request, show what the file has. */
function settleCard(card, annotations) {
  const unsaved = unsavedEdits.get(card);
  if (Object.hasOwn(annotations, card.path)) unsaved.annotation = annotations[card.path];
  unsaved.count -= 1;
  if (unsaved.count > 0) return;
  card.annotation = unsaved.annotation;
  unsavedEdits.delete(card);
}
