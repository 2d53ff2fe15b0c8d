// The extraction's progress, the score on the random sample, and the command to run next.

import { renderLineChart } from "scenelab/components/chart.js";
import { createElement, findElement, setChildren } from "scenelab/components/dom.js";
import { formatCount, formatInteger, formatWholePercent } from "scenelab/components/format.js";
import { renderCopyButton } from "scenelab/components/transfer.js";
import { mode, requestJson } from "scenelab/label/api.js";
import { store, subscribe } from "scenelab/label/store.js";

const TITLE_BY_METRIC = { accuracy: "Accuracy", f1: "F1 score" };

let estimatedRevision;
let isEstimating = false;
let renderedNextStep;

export function startProgressPanel() {
  subscribe("workspace", renderExtraction);
  subscribe("workspace", renderNextStep);
  if (mode === "label") subscribe("workspace loading", updateEstimate);
}

function renderExtraction() {
  const { extraction } = store.workspace;
  if (!extraction) return;
  const { image_count: imageCount, embedded_count: embeddedCount, error } = extraction;
  setChildren(findElement("#extraction"),
    error && createElement("p", { class: "error" }, `Extraction stopped: ${error}`),
    !error && !extraction.is_complete && createElement("label", {},
      `Extracted ${formatInteger(embeddedCount)} of ${formatInteger(imageCount)}`,
      createElement("progress", { max: imageCount, value: embeddedCount })));
}

function renderNextStep() {
  const { next_command: command, warnings } = store.workspace;
  const nextStep = JSON.stringify([command, warnings]);
  if (nextStep === renderedNextStep) return;
  renderedNextStep = nextStep;
  setChildren(findElement("#next-step"),
    warnings.map((text) => createElement("p", { class: "warning" }, text)),
    command && [
      createElement("div", { class: "heading" },
        createElement("h2", {}, mode === "review" ? "Apply the corrections" : "Train a model"),
        renderCopyButton("Copy", () => command)),
      createElement("code", {}, command),
    ]);
}

/** Fetch the estimate for the current labels, with at most one request open. */
async function updateEstimate() {
  const { revision } = store.workspace;
  if (isEstimating || store.isLoading || revision === estimatedRevision) return;
  isEstimating = true;
  estimatedRevision = revision;
  try {
    renderEstimate(await requestJson("estimate"));
  } catch {
    renderEstimate({}); // An outdated score would mislead.
  }
  isEstimating = false;
  updateEstimate();
}

function renderEstimate({ score, progress }) {
  setChildren(findElement("#estimate"),
    createElement("h2", {}, TITLE_BY_METRIC[score?.metric] ?? "Accuracy"),
    score ? renderScore(score) : createElement("p", {}, "Label the random sample to measure it."),
    progress && renderPlateau(progress));
  renderCurve(progress?.curve ?? [], TITLE_BY_METRIC[score?.metric]);
}

function renderCurve(curve, title) {
  findElement("#curve").hidden = curve.length < 2;
  if (curve.length < 2) return;
  const points = curve.map(([x, y]) => ({ x, y }));
  setChildren(findElement("#curve div"), renderLineChart({
    points,
    label: `${title} by the number of training labels`,
    xAxis: { title: "Training labels", max: 4 * Math.ceil(points.at(-1).x / 4), format: formatInteger },
    yAxis: { title: "" },
    marker: points.at(-1),
  }));
}

function renderScore({ score, interval: [low, high], sample_count: sampleCount, skipped_count: skippedCount }) {
  const intervalText = `${formatWholePercent(low)} to ${formatWholePercent(high)}`;
  return [
    createElement("div", { class: "score" }, createElement("b", {}, formatWholePercent(score)), " ", intervalText),
    createElement("div", { class: "interval", style: `--low: ${low}; --high: ${high}; --score: ${score}` }),
    createElement("p", {}, `95% interval, from ${formatCount(sampleCount, "test image")}.`,
      skippedCount > 0 && ` It leaves out ${formatInteger(skippedCount)} that you skipped, so it may be too high.`),
  ];
}

function renderPlateau({ recent_label_count: labelCount, changed_share: changedShare, has_plateaued: hasPlateaued }) {
  return createElement("p", { class: hasPlateaued ? "verdict plateau" : "verdict" },
    createElement("b", {}, hasPlateaued ? "More labels have stopped helping." : "More labels may still help."),
    ` The last ${formatInteger(labelCount)} changed ${formatWholePercent(changedShare)} of the suggestions.`);
}
