// Entry point of the report: fill its sections and connect its controls.

import { createElement, findElement, findElements, setChildren } from "scenelab/components/dom.js";
import { enableFiltering, enableSorting } from "scenelab/components/table.js";
import { openClassGallery, openSearchGallery } from "scenelab/report/class_gallery.js";
import { showConfusion } from "scenelab/report/confusion.js";
import { showCoverage } from "scenelab/report/coverage.js";
import {
  activeMethod, bestMethod, findings, getPrediction, isMultilabel, methods, setActiveMethod, terms,
} from "scenelab/report/data.js";
import { showPreview } from "scenelab/report/gallery.js";
import { showLabelCurves } from "scenelab/report/label_curves.js";
import { isMisclassified } from "scenelab/report/mistakes.js";
import { initializeSaveBars } from "scenelab/report/save_bar.js";

const FINDING_GROUPS = [
  {
    findingKind: "label",
    name: "Suspect labels",
    description: "The model, without having learned from these images, disagrees with their labels. Tick the labels that really are wrong.",
  },
  {
    findingKind: "conflict",
    name: "Under two labels",
    description: "The same image is in two files whose labels differ. Open it to choose the label for both files, or leave one file out.",
  },
  {
    findingKind: "weak_label",
    name: "Worth a look",
    description: "The model has some doubt here, but most of these labels are right.",
  },
  {
    findingKind: "odd",
    name: "Unusual",
    description: "These are out-of-distribution: unlike the rest, so they may not belong in the dataset.",
  },
  {
    findingKind: "copy",
    name: "Copies",
    description: "Each is a duplicate of another image, or a near-duplicate: the same image after resizing, cropping or a small edit.",
  },
];

const OOD_GROUPS = [
  { decision: "accept", name: "Accepted", description: "These would be misfiled without review." },
  { decision: "review", name: "For review", description: "A person would see these before they are filed." },
  { decision: "unknown", name: "Called unknown", description: "The model caught these." },
];

function showFindings() {
  const groups = FINDING_GROUPS.map((group) => {
    const groupFindings = findings.filter((finding) => finding.kind === group.findingKind);
    return { ...group, images: [...new Set(groupFindings.map((finding) => finding.image))] };
  });
  showPreview(findElement("#labels"), groups);
}

function showMistakes() {
  const evidenceHint = activeMethod.key === "sek" ? ", with its evidence: the parts that drove the prediction" : "";
  const explanation = isMultilabel
    ? "A false positive is a predicted label that the image lacks, and a miss is one of its labels that was not predicted. "
      + "Each has the model's probability for it."
    : "Each has its confidence: the model's own estimate of the chance that it is right.";
  showPreview(findElement("#mistakes"), [{
    images: activeMethod.testImages.filter((image) => isMisclassified(image)),
    description: `The test images that ${terms.incorrect}. ${explanation} `
      + `The most confident come first, and are often wrong labels. Open one to see it large${evidenceHint}.`,
  }]);
}

function showOodImages() {
  showPreview(findElement("#ood"), OOD_GROUPS.map((group) => ({
    ...group,
    images: activeMethod.oodImages.filter((image) => getPrediction(image).decision === group.decision),
  })));
}

function showMethod(key) {
  setActiveMethod(key);
  for (const button of findElements(".methods button")) button.setAttribute("aria-pressed", button.value === key);
  showMistakes();
  if (isMultilabel) showLabelCurves();
  else showConfusion();
  showCoverage();
}

function addMethodButtons() {
  if (Object.keys(methods).length < 2) return;
  for (const row of findElements(".methods")) {
    setChildren(row, Object.values(methods).map(({ key, title }) =>
      createElement("button", { value: key, onclick: () => showMethod(key) }, title)));
  }
}

initializeSaveBars();
for (const button of findElements("[data-class]")) {
  button.addEventListener("click", () => openClassGallery(JSON.parse(button.dataset.class)));
}
for (const cell of findElements(".bar[data-value]")) cell.style.setProperty("--fraction", `${100 * cell.dataset.value}%`);
findElement("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  openSearchGallery(findElement("#search input").value.trim());
});
enableSorting(findElement("#classes table"));
enableFiltering(findElement("#classes table"), findElement("#classes input"), findElement("#classes [role=status]"));
if (findElement("#labels")) showFindings();
if (activeMethod.oodImages.length > 0) showOodImages();
// Without a test split, the template omits the sections that depend on the method.
if (activeMethod.testImages.length > 0) {
  addMethodButtons();
  showMethod(bestMethod);
}
