// Connect the report's images to the edit log.

import { formatLabelSet, parseLabelSet, setLabelPresence } from "scenelab/components/label_sets.js";
import { EditLog } from "scenelab/corrections/edit_log.js";
import { SharedStore } from "scenelab/corrections/shared_store.js";
import { corrections, getSha256, imageByPath } from "scenelab/report/data.js";

// The modification time tells two reports apart when a row was added and deleted between them.
const reportId = `${corrections.revision} ${document.lastModified}`;

export const editLog = new EditLog(location.pathname, { ...corrections, reportId });

/** Return the label that the user chose for `image`: "" to exclude it, undefined for no edit. */
export function getEditedLabel(image) {
  const edit = editLog.getEdit(image.path);
  return edit && matchesImage(edit) ? edit.label : undefined;
}

/** Like `getEditedLabel`, but also return the image's own label if a conflict was resolved to it. */
export function getChosenLabel(image) {
  const isConfirmed = image.conflictingImages.some((other) => getEditedLabel(other) === image.label);
  return getEditedLabel(image) ?? (isConfirmed ? image.label : undefined);
}

/** Set the label of `image` and of the files whose labels conflict with it. */
export function setEditedLabel(image, label) {
  clearEditedLabel(image);
  const targets = label ? [image, ...image.conflictingImages] : [image];
  const changedImages = targets.filter((target) => isLabelChanged(target, label));
  editLog.deleteEdits(targets.map((target) => target.path));
  editLog.addEdits(changedImages.map((target) => describeEdit(target, label)));
}

/** Return a multi-label image's label set, with the user's edit. */
export function getCurrentLabelSet(image) {
  return getEditedLabel(image) || image.label || "none";
}

/** Add the label `name` to a multi-label image, or remove it. */
export function toggleLabel(image, name) {
  const labelSet = getCurrentLabelSet(image);
  const { present, unlabelled } = parseLabelSet(labelSet);
  const isPresent = present.includes(name);
  if (isPresent && image.unlabelled.includes(name)) {
    // Undoing an addition must not assert that the label is absent.
    setEditedLabel(image, formatLabelSet(present.filter((other) => other !== name), [...unlabelled, name]));
  } else {
    setEditedLabel(image, setLabelPresence(labelSet, name, !isPresent));
  }
}

/** Undo `setEditedLabel`. */
export function clearEditedLabel(image) {
  const label = getChosenLabel(image);
  const linkedImages = image.conflictingImages.filter((other) => label && getEditedLabel(other) === label);
  editLog.deleteEdits([image, ...linkedImages].map((target) => target.path));
}

export function listPendingEdits() {
  return editLog.listEdits().filter((edit) => !edit.isUnapplied && matchesImage(edit));
}

export function listUnappliedEdits() {
  return editLog.listEdits().filter((edit) => edit.isUnapplied && matchesImage(edit));
}

/** Import the `[path, label]` lists that reports of earlier releases left in localStorage. */
export function migrateLegacyEdits() {
  const store = new SharedStore(`scenelab ${location.pathname} `);
  for (const [key, pairs] of store.listEntries()) {
    const edits = [];
    for (const [path, label] of pairs) {
      const image = imageByPath.get(path);
      if (image && label !== image.label) edits.push(describeEdit(image, label));
    }
    // Those releases didn't record whether an edit had been saved.
    editLog.addEdits(edits, { isUnapplied: true });
    store.delete(key);
  }
}

function describeEdit(image, label) {
  return { path: image.path, label, sha256: getSha256(image) };
}

function matchesImage(edit) {
  const image = imageByPath.get(edit.path);
  return image !== undefined && getSha256(image) === edit.sha256;
}

// The table can be newer than this tab's report, and then give the image another label.
function isLabelChanged(image, label) {
  const row = editLog.table.rows.find(([path]) => path === image.path);
  return label !== image.label || (row !== undefined && row[1] !== label);
}
