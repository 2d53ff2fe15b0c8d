// The bar that saves corrections.csv, and the notice of saved edits that the project lacks.

import { createElement, findElement, findElements, setChildren } from "scenelab/components/dom.js";
import { formatCount } from "scenelab/components/format.js";
import { downloadCsv } from "scenelab/components/transfer.js";
import { getPathKey, parseCorrectionTable } from "scenelab/corrections/table.js";
import { command, imageByPath, images } from "scenelab/report/data.js";
import { editLog, listPendingEdits, listUnappliedEdits, migrateLegacyEdits } from "scenelab/report/edits.js";
import { openGallery } from "scenelab/report/gallery.js";

const STORAGE_WARNING = "This browser refuses storage, so unsaved corrections are lost when you reload or close this tab.";

export function initializeSaveBars() {
  migrateLegacyEdits();
  const updates = [...findElements(".save-bar").map(buildSaveBar), updateUnappliedNotice];
  for (const update of updates) {
    editLog.addEventListener("change", update);
    update();
  }
  addEventListener("beforeunload", (event) => {
    const hasUnsavedEdits = listPendingEdits().some((edit) => edit.saveCount === 0);
    if (hasUnsavedEdits && !editLog.isPersistent) event.preventDefault();
  });
}

/** Fill `bar`, and return the function that updates it. */
function buildSaveBar(bar) {
  const countButton = createElement("button", {
    class: "link count",
    onclick: () => openEditedImages("Your corrections", listPendingEdits()),
  });
  const keptRowsText = createElement("span");
  const storageWarning = createElement("p", { class: "error", role: "alert" }, STORAGE_WARNING);
  const loadError = createElement("p", { class: "error", role: "alert", hidden: "" });
  const fileInput = createElement("input", { class: "visually-hidden", type: "file", accept: ".csv" });
  fileInput.addEventListener("change", () => loadProjectFile(fileInput, loadError));
  setChildren(bar,
    countButton,
    createElement("button", { class: "primary", onclick: downloadCorrections }, "Save corrections.csv"),
    createElement("small", {},
      describeNextStep(), keptRowsText,
      "Edited yours since the last run? ",
      createElement("label", { class: "link" }, "Merge with it", fileInput), " first."),
    storageWarning,
    loadError);

  return () => {
    const editCount = listPendingEdits().length;
    const rowCount = editLog.table.rows.length;
    bar.hidden = editCount === 0;
    storageWarning.hidden = editLog.isPersistent;
    setChildren(countButton, formatCount(editCount, "correction"));
    setChildren(keptRowsText, rowCount > 0 && `It keeps your ${formatCount(rowCount, "earlier row")}. `);
  };
}

function describeNextStep() {
  const renderCode = (text) => createElement("code", {}, text);
  if (!command) return ["Put it beside params.yaml, and run ", renderCode("dvc repro"), ". "];
  return ["Then run ", renderCode(`scenelab ${command}`), " again with ", renderCode("--corrections corrections.csv"), ". "];
}

function downloadCorrections() {
  downloadCsv("corrections.csv", editLog.exportCsv(listPendingEdits()));
}

async function loadProjectFile(fileInput, errorElement) {
  const [file] = fileInput.files;
  if (!file) return;
  const pathByKey = new Map(images.map(({ path }) => [getPathKey(path), path]));
  const resolvePath = (path) => (imageByPath.has(path) ? path : pathByKey.get(getPathKey(path)) ?? path);
  try {
    const table = parseCorrectionTable(new Uint8Array(await file.arrayBuffer()), resolvePath);
    editLog.replaceTable({ ...editLog.table, ...table });
    errorElement.hidden = true;
  } catch (error) {
    setChildren(errorElement, `Can't merge with ${file.name}: ${error.message}.`).hidden = false;
  }
  fileInput.value = ""; // Otherwise choosing the same file again fires no event.
}

function updateUnappliedNotice() {
  const edits = listUnappliedEdits();
  const notice = findElement("#unapplied");
  notice.hidden = edits.length === 0;
  const createButton = (text, onclick) => createElement("button", { onclick }, text);
  setChildren(notice, edits.length > 0 && [
    createElement("p", {},
      `The corrections.csv in use lacks ${formatCount(edits.length, "correction")} that you made here earlier. `,
      "Restore if the download was never applied, or discard if you changed the file on purpose."),
    createElement("div", { class: "row" },
      createButton("Show", () => openEditedImages("Not in corrections.csv", edits)),
      createButton("Restore", () => editLog.addEdits(edits)),
      createButton("Discard", () => editLog.deleteEdits(edits.map((edit) => edit.path)))),
  ]);
}

function openEditedImages(title, edits) {
  openGallery(title, [{ images: edits.map((edit) => imageByPath.get(edit.path)) }]);
}
