// The dialog that shows one image at full size, with its duplicates and evidence.

import { openDialog } from "scenelab/components/dialog.js";
import { createElement, findElement, setChildren } from "scenelab/components/dom.js";
import { formatInteger } from "scenelab/components/format.js";
import { renderClassChooser, renderCorrectionCheckboxes } from "scenelab/report/correction_controls.js";
import { getPrediction, methods } from "scenelab/report/data.js";
import { renderEvidence } from "scenelab/report/evidence.js";
import {
  renderFindingCaption, renderImage, renderLabelCaption, renderPathLink, renderPredictionCaption,
} from "scenelab/report/image.js";

const BUTTON_BY_KEY = { ArrowLeft: "#previous", ArrowRight: "#next" };
const viewer = findElement("#viewer");

viewer.addEventListener("keydown", (event) => {
  const selector = BUTTON_BY_KEY[event.key];
  const isBrowserShortcut = event.altKey || event.metaKey;
  const movesCaret = event.target.type === "text" && event.target.value !== "";
  if (selector && !isBrowserShortcut && !movesCaret) findElement(selector).click();
});

/** Show `images[index]`. The arrow buttons and keys cycle through `images`. */
export function openViewer(images, index) {
  const body = findElement(".dialog-body", viewer);
  const hadFocus = body.contains(document.activeElement);
  setChildren(findElement("h2", viewer), `Image ${formatInteger(index + 1)} of ${formatInteger(images.length)}`);
  setChildren(body, createElement("div", { class: "columns" },
    renderMainColumn(images[index]), renderSideColumn(images[index])));
  findElement("#previous").onclick = () => openViewer(images, (index + images.length - 1) % images.length);
  findElement("#next").onclick = () => openViewer(images, (index + 1) % images.length);
  openDialog(viewer);
  body.scrollTop = 0; // A closed dialog keeps its scroll position.
  if (hadFocus) findElement("#next").focus(); // The focused element was just replaced.
}

function renderMainColumn(image) {
  const suggestion = image.findings.find((finding) => finding.suggestion)?.suggestion;
  return createElement("div", {},
    renderLargeImage(image),
    renderLabelCaption(image),
    Object.entries(image.predictions).map(([key, prediction]) =>
      renderPredictionCaption(image, prediction, `${methods[key].title}: `)),
    image.findings.map(renderFindingCaption),
    renderCorrectionCheckboxes(image, suggestion ?? getPrediction(image)?.label),
    renderClassChooser(image));
}

function renderSideColumn(image) {
  const duplicates = new Set(image.findings.map((finding) => finding.otherImage).filter(Boolean));
  if (duplicates.size === 0 && !image.evidence) return undefined;
  return createElement("div", {},
    [...duplicates].map((duplicate) => [
      createElement("h3", {}, "Its duplicate"),
      renderLargeImage(duplicate),
      renderLabelCaption(duplicate),
      renderCorrectionCheckboxes(duplicate),
    ]),
    image.evidence && renderEvidence(image));
}

function renderLargeImage(image) {
  return createElement("figure", { class: "large" }, renderImage(image, { preferFile: true }), renderPathLink(image));
}
