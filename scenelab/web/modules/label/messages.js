// The status line, and the alert for errors.

import { findElement } from "scenelab/components/dom.js";

const alertElement = findElement("#alert");
findElement("button", alertElement).addEventListener("click", hideAlert);

export function showStatus(text) {
  findElement("#status").textContent = text;
}

/** Show `text` until it is dismissed or a later edit is saved. */
export function showAlert(text) {
  alertElement.hidden = false;
  findElement("p", alertElement).textContent = text;
}

export function hideAlert() {
  alertElement.hidden = true;
}
