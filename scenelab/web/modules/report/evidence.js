// Each pyramid cell's contribution to SEK's logits. A class's logit is its baseline plus its
// contributions, and all are integers, in hundredths.

import { createElement, setChildren } from "scenelab/components/dom.js";
import { formatPercent } from "scenelab/components/format.js";
import { renderClassName } from "scenelab/components/prediction.js";
import { isMultilabel, methods } from "scenelab/report/data.js";
import { renderImage } from "scenelab/report/image.js";
import { listFalsePositives, listMisses } from "scenelab/report/mistakes.js";

// The same colour scale as in scenelab/report/evidence.py.
const POSITIVE_RGB = "0 114 255";
const NEGATIVE_RGB = "255 110 0";
const MAX_OPACITY = 0.55;
const LEGEND_FRACTIONS = [-1, -0.25, 0, 0.25, 1];

/** Render the evidence for the prediction and the label together, or for one label of many at a time. */
export function renderEvidence(image) {
  return createElement("div", { id: "evidence" },
    isMultilabel ? renderLabelSwitcher(image) : renderOnOneScale(image, image.evidence),
    createElement("p", {},
      "The baseline is the spatial ensemble kernel's score for the class in the average training image. ",
      "Each cell's number is what that part of this image adds to it. ",
      isMultilabel ? "A total of 0 is a probability of 50%." : "The class with the highest total is the prediction."));
}

/** Render a button for each label, above the selected label's evidence. */
function renderLabelSwitcher(image) {
  const panel = createElement("div");
  const buttons = image.evidence.map(({ className }, index) =>
    createElement("button", { onclick: () => selectLabel(index) }, createElement("bdi", {}, className)));

  function selectLabel(selectedIndex) {
    for (const [index, button] of buttons.entries()) button.setAttribute("aria-pressed", index === selectedIndex);
    setChildren(panel, renderOnOneScale(image, [image.evidence[selectedIndex]]));
  }

  selectLabel(0);
  return [createElement("div", { class: "row", role: "group", "aria-label": "Evidence for" }, buttons), panel];
}

function renderOnOneScale(image, evidenceList) {
  const maxMagnitude = Math.max(1, ...evidenceList.flatMap(({ contributions }) => contributions.map(Math.abs)));
  return [evidenceList.map((evidence) => renderClassEvidence(image, evidence, maxMagnitude)), renderLegend(maxMagnitude)];
}

function renderClassEvidence(image, { className, baseline, contributions }, maxMagnitude) {
  const total = baseline + computeSum(contributions);
  return [
    createElement("h3", {},
      "Evidence for ", renderClassName(className), `, ${describeRole(image, className)}: ${formatContribution(total)}`),
    createElement("p", { class: "sum" },
      `Baseline ${formatContribution(baseline)}, cells ${formatContribution(computeSum(contributions))}`,
      isMultilabel && describeProbability(image, className, total)),
    createElement("div", { class: "panels" },
      splitIntoLevels(contributions).map((level) => renderLevel(image, level, maxMagnitude))),
  ];
}

function describeRole(image, className) {
  const prediction = image.predictions.sek;
  const isPredicted = prediction.labels.includes(className);
  if (!isMultilabel) return isPredicted ? "the prediction" : "the label";
  if (listMisses(image, prediction).includes(className)) return "missed";
  if (listFalsePositives(image, prediction).includes(className)) return "a false positive";
  return isPredicted ? "predicted" : "not predicted";
}

function describeProbability(image, className, total) {
  const probability = image.predictions.sek.probabilities.get(className) ?? 1 / (1 + Math.exp(-total / 100));
  const { threshold } = methods.sek.labelCurves.find(({ name }) => name === className);
  return ` · probability ${formatPercent(probability)}, threshold ${formatPercent(threshold)}`;
}

/** Split a pyramid's cells into its levels, of 1, 4, 16 and 64 cells. */
function splitIntoLevels(contributions) {
  const levels = [];
  let start = 0;
  for (let cellCount = 1; start < contributions.length; cellCount *= 4) {
    levels.push(contributions.slice(start, start + cellCount));
    start += cellCount;
  }
  return levels;
}

function renderLevel(image, contributions, maxMagnitude) {
  const gridSize = Math.sqrt(contributions.length);
  const name = gridSize > 1 ? `${gridSize} × ${gridSize} cells` : "Whole image";
  const cells = contributions.map((contribution) =>
    createElement("div", { style: formatTint(contribution / maxMagnitude) },
      createElement("span", {}, formatContribution(contribution))));
  return createElement("figure", {},
    createElement("figcaption", {}, `${name}: ${formatContribution(computeSum(contributions))}`),
    createElement("div", { class: "panel" },
      renderImage(image),
      createElement("div", { class: "cells", style: `--grid-size: ${gridSize}` }, cells)));
}

function renderLegend(maxMagnitude) {
  const swatches = LEGEND_FRACTIONS.map((fraction) =>
    createElement("span", { style: formatTint(fraction) },
      fraction === 0 ? "0" : formatContribution(fraction * maxMagnitude)));
  return createElement("p", { class: "legend" },
    createElement("span", {}, "Against"), swatches, createElement("span", {}, "For"));
}

function formatTint(fraction) {
  const rgb = fraction > 0 ? POSITIVE_RGB : NEGATIVE_RGB;
  return `background: rgb(${rgb} / ${MAX_OPACITY * Math.sqrt(Math.abs(fraction))})`;
}

function formatContribution(contribution) {
  return `${contribution < 0 ? "−" : "+"}${(Math.abs(contribution) / 100).toFixed(2)}`;
}

function computeSum(values) {
  return values.reduce((sum, value) => sum + value, 0);
}
