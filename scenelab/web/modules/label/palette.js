// The class buttons, in the sidebar and in the large view.

import { createElement, findElements, setChildren } from "scenelab/components/dom.js";
import { formatInteger } from "scenelab/components/format.js";
import { getClassStyle } from "scenelab/label/captions.js";
import { hasClass } from "scenelab/label/decisions.js";
import { isMultilabel, store, subscribe } from "scenelab/label/store.js";

/** The keys of the first ten classes. */
export const CLASS_KEYS = [..."1234567890"];

let renderedSetup;

subscribe("workspace", renderPalettes);
subscribe("selection cards", updatePressedButtons);

function renderPalettes() {
  const { classes, task } = store.workspace;
  const setup = JSON.stringify([classes.map(({ name }) => name), task]);
  for (const palette of findElements(".palette")) {
    // Replacing a button between mousedown and mouseup would lose the click.
    if (setup !== renderedSetup) setChildren(palette, renderButtons());
    for (const [index, element] of findElements(".count", palette).entries()) {
      const { count } = classes[index];
      element.textContent = count === null ? "" : formatInteger(count);
    }
  }
  renderedSetup = setup;
  updatePressedButtons();
}

function renderButtons() {
  const classButtons = store.workspace.classes.map(({ name }, index) =>
    createElement("button", { "data-command": "assignClass", "data-argument": name, style: getClassStyle(name) },
      renderKey(CLASS_KEYS[index]), createElement("bdi", {}, name),
      createElement("span", { class: "count", "aria-hidden": true })));
  return [
    classButtons,
    isMultilabel() && createElement("button", { "data-command": "assignNoClass" }, renderKey("N"), "None of these"),
  ];
}

function renderKey(key) {
  return createElement("kbd", { "aria-hidden": true }, key);
}

function updatePressedButtons() {
  for (const button of findElements(".palette [data-argument]")) {
    button.setAttribute("aria-pressed", hasClass(button.dataset.argument));
  }
}
