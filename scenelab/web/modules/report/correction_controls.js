// The checkboxes and the class chooser that edit an image's labels.

import { createClassChooser } from "scenelab/components/class_chooser.js";
import { createElement, findElements, setChildren } from "scenelab/components/dom.js";
import { listLabelChanges, parseLabelSet } from "scenelab/components/label_sets.js";
import { renderClassName } from "scenelab/components/prediction.js";
import { classes, isMultilabel, oodClasses } from "scenelab/report/data.js";
import {
  clearEditedLabel, editLog, getChosenLabel, getCurrentLabelSet, getEditedLabel, setEditedLabel, toggleLabel,
} from "scenelab/report/edits.js";

// One listener updates the controls that are in the document, so removed ones can be collected.
const updateByControl = new WeakMap();
editLog.addEventListener("change", () => {
  for (const control of findElements(".correction")) updateByControl.get(control)();
});

/** Render the checkboxes that apply the label `suggestion`, and "Leave out". */
export function renderCorrectionCheckboxes(image, suggestion) {
  const labelOptions = (isMultilabel ? createLabelSetOptions : createRelabelOption)(image, suggestion);
  const excludeCheckbox = createEditCheckbox(image, () => "");
  const control = createElement("div", { class: "correction" },
    labelOptions.element, createElement("label", {}, excludeCheckbox, "Leave out"));
  return bindToEdits(control, () => {
    labelOptions.update();
    excludeCheckbox.checked = getEditedLabel(image) === "";
  });
}

export function renderClassChooser(image) {
  const options = isMultilabel ? getLabelSetChooserOptions(image) : getSingleLabelChooserOptions(image);
  const { element, update } = createClassChooser({ getClasses: () => classes, ...options });
  element.classList.add("correction");
  return bindToEdits(element, update);
}

function getSingleLabelChooserOptions(image) {
  // Until a conflict is resolved, neither file's label is selected.
  const defaultLabel = image.conflictingImages.length > 0 ? undefined : image.label;
  return {
    label: "Choose its class",
    isSelected: (name) => name === (getChosenLabel(image) ?? defaultLabel),
    onChoose: (name) => (name === getChosenLabel(image) ? clearEditedLabel(image) : setEditedLabel(image, name)),
  };
}

function getLabelSetChooserOptions(image) {
  return {
    label: "Choose its labels",
    isMultiple: true,
    isSelected: (name) => parseLabelSet(getCurrentLabelSet(image)).present.includes(name),
    onChoose: (name) => toggleLabel(image, name),
  };
}

/** Create "Label as <suggestion>", as `{element, update}`. */
function createRelabelOption(image, suggestion) {
  let offeredLabel = suggestion;
  const checkbox = createEditCheckbox(image, () => offeredLabel);
  const text = createElement("span");
  const element = createElement("label", {}, checkbox, text);

  function update() {
    const editedLabel = getEditedLabel(image);
    offeredLabel = editedLabel || offeredLabel; // The class chooser may have chosen another class.
    setChildren(text, "Label as ", renderClassName(offeredLabel));
    element.hidden = !editedLabel && (!offeredLabel || offeredLabel === image.label);
    checkbox.checked = Boolean(editedLabel);
  }

  return { element, update };
}

/** Create "Add <label>" or "Remove <label>" for each suggested or edited label, as `{element, update}`. */
function createLabelSetOptions(image, suggestion) {
  const element = createElement("div");
  const checkboxByName = new Map();
  const listChanges = (labelSet) => listLabelChanges(image.label ?? "", labelSet);

  function addOption({ name, isPresent }) {
    if (checkboxByName.has(name)) return;
    const checkbox = createElement("input", { type: "checkbox", onchange: () => toggleLabel(image, name) });
    checkboxByName.set(name, checkbox);
    element.append(createElement("label", {}, checkbox,
      createElement("span", {}, isPresent ? "Add " : "Remove ", renderClassName(name))));
  }

  function update() {
    const changes = listChanges(getCurrentLabelSet(image));
    for (const change of changes) addOption(change);
    for (const [name, checkbox] of checkboxByName) checkbox.checked = changes.some((change) => change.name === name);
  }

  for (const change of suggestion ? listChanges(suggestion) : []) {
    if (!oodClasses.has(change.name)) addOption(change); // No prediction has a label that the model lacks.
  }
  return { element, update };
}

function createEditCheckbox(image, getLabel) {
  return createElement("input", {
    type: "checkbox",
    onchange: ({ target }) => (target.checked ? setEditedLabel(image, getLabel()) : clearEditedLabel(image)),
  });
}

function bindToEdits(control, update) {
  updateByControl.set(control, update);
  update();
  return control;
}
