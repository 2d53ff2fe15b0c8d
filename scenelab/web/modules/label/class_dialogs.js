// The dialogs that choose a class by name, and that add, rename, merge and remove classes.

import { createClassChooser } from "scenelab/components/class_chooser.js";
import { openDialog } from "scenelab/components/dialog.js";
import { createElement, findElement, findElements, setChildren } from "scenelab/components/dom.js";
import { formatCount } from "scenelab/components/format.js";
import { mode } from "scenelab/label/api.js";
import { getClassStyle } from "scenelab/label/captions.js";
import { assignClass, hasClass } from "scenelab/label/decisions.js";
import { saveClasses } from "scenelab/label/edits.js";
import { showAlert, showStatus } from "scenelab/label/messages.js";
import { FIRST_VIEW, enqueueLoad, loadScreen } from "scenelab/label/screens.js";
import { getClassNames, isMultilabel, store } from "scenelab/label/store.js";

const chooserDialog = findElement("#chooser");
const editor = findElement("#class-editor");
const addInput = findElement("#add-classes input");
const multilabelCheckbox = findElement("#is-multilabel");

let hasEditedClasses = false;

findElement("#add-classes").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (addInput.value.trim()) await addTypedClasses();
  else editor.close();
});
multilabelCheckbox.addEventListener("change", () =>
  applyCommand({ action: "set_task", task: multilabelCheckbox.checked ? "multilabel" : "multiclass" }));
editor.addEventListener("close", () => {
  if (addInput.value.trim()) addTypedClasses();
  if (!hasEditedClasses) return;
  // The suggestions depend on the classes.
  const { view } = store.screen.request;
  loadScreen(view === "search" ? store.screen.request : { view: view ?? FIRST_VIEW });
});

/** Open a list of all classes for the selected images. */
export function chooseClass() {
  if (store.selectedCards.size === 0) return;
  const chooser = createClassChooser({
    label: isMultilabel() ? "Add or remove" : "Label as",
    getClasses: getClassNames,
    isSelected: hasClass,
    isMultiple: isMultilabel(),
    onChoose(name) {
      chooserDialog.close();
      assignClass(name);
    },
    onCreate: mode === "label" ? createAndAssignClass : undefined,
  });
  setChildren(findElement(".dialog-body", chooserDialog), chooser.element);
  openDialog(chooserDialog);
  chooser.focus();
}

export function editClasses() {
  if (mode !== "label") return;
  hasEditedClasses = false;
  findElement(".error", editor).textContent = "";
  renderEditor();
  openDialog(editor);
}

function createAndAssignClass(name) {
  chooserDialog.close();
  const previousNames = getClassNames();
  const saving = saveClasses({ action: "add", names: [name] });
  enqueueLoad(async () => { // The selection must not move until the class is assigned.
    await saving;
    const createdName = getClassNames().find((other) => !previousNames.includes(other));
    if (createdName) assignClass(createdName);
  });
}

async function addTypedClasses() {
  const text = addInput.value;
  addInput.value = "";
  const names = text.split(",").map((name) => name.trim()).filter(Boolean);
  if (!(await applyCommand({ action: "add", names }))) addInput.value ||= text;
}

/** Send `command`, show its outcome, and return whether it succeeded. */
async function applyCommand(command) {
  const errorElement = findElement(".error", editor);
  hasEditedClasses = true;
  try {
    await saveClasses(command);
    errorElement.textContent = "";
    showStatus("Saved the classes");
    return true;
  } catch (error) {
    errorElement.textContent = error.message;
    if (!editor.open) showAlert(error.message);
    return false;
  } finally {
    renderEditor();
  }
}

function renderEditor() {
  const list = findElement("ul", editor);
  const focusedIndex = findElements("li", list).findIndex((item) => item.contains(document.activeElement));
  const { classes } = store.workspace;
  multilabelCheckbox.checked = isMultilabel();
  findElement("#rename-hint").hidden = classes.length === 0;
  setChildren(list, classes.map(renderClassRow));
  if (focusedIndex >= 0) (findElements("input", list)[focusedIndex] ?? addInput).focus();
}

function renderClassRow({ name, count }) {
  const input = createElement("input", {
    type: "text",
    value: name,
    "aria-label": `Name of ${name}`,
    autocapitalize: "none",
    onchange() {
      if (input.isConnected) applyCommand({ action: "rename", name, new_name: input.value });
    },
  });
  const removeButton = createElement("button",
    { "aria-label": `Remove ${name}`, onclick: () => applyCommand({ action: "remove", name }) }, "Remove");
  return createElement("li", { style: getClassStyle(name) },
    input, count > 0 ? createElement("span", { class: "detail" }, formatCount(count, "image")) : removeButton);
}
