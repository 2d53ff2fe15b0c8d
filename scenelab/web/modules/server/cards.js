// Display one image's result: as a card in the grid, and in detail in the dialog.

import { openDialog } from "scenelab/components/dialog.js";
import { createElement, findElement, setChildren } from "scenelab/components/dom.js";
import { formatPercent } from "scenelab/components/format.js";
import { renderImageCard, renderImageWithFallback, renderPath } from "scenelab/components/image_grid.js";
import { renderClassName, renderPrediction } from "scenelab/components/prediction.js";
import { loadEvidence } from "scenelab/server/storage.js";

const MAX_LISTED_PROBABILITIES = 20;

/** Return the labels to count and display for `record`. An unknown image has none. */
export function listLabels(record) {
  if (record.decision === "unknown") return [];
  return record.labels?.length ? record.labels : [record.label];
}

/** Render the card of `entry`. `onRetry` is called when the user retries a failed one. */
export function renderCard(entry, onRetry) {
  const { path, file, record, error } = entry;
  let summary;
  if (record) {
    summary = [createElement("h2", {}, renderHeadline(record)), renderDecision(record)];
  } else if (error) {
    const retryButton = file && createElement("button", { "aria-label": `Retry ${path}`, onclick: onRetry }, "Retry");
    summary = [createElement("h2", {}, "Not classified"), createElement("p", { class: "error" }, error), retryButton];
  } else {
    summary = createElement("h2", {}, "Classifying…");
  }
  const buttonAttributes = { "aria-label": `Details of ${path}`, onclick: () => showDetails(entry) };
  if (!record) buttonAttributes.disabled = "";
  return renderImageCard({
    image: renderImageWithFallback([record?.preview], { alt: path, placeholderText: error ? "No preview" : "" }),
    buttonAttributes,
    caption: [summary, renderPath(path)],
  });
}

function renderHeadline(record) {
  if (record.decision === "unknown") return "Unknown";
  if (record.labels?.length === 0) return "No label applies";
  return listLabels(record).map((label, index) => [index > 0 && ", ", createElement("bdi", {}, label)]);
}

function renderDecision({ decision, confidence }) {
  const badge = createElement("span", { class: `decision ${decision}` }, decision);
  return createElement("p", {}, badge, decision !== "unknown" && ` ${formatPercent(confidence)}`);
}

async function showDetails(entry) {
  const { path, record } = entry;
  const evidence = entry.evidence ?? (await loadEvidence(entry.id).catch(() => null)) ?? [];
  const decisionDescription = findElement(`#decisions div:has(.${record.decision}) dd`).textContent;
  setChildren(findElement("#details-title"), renderHeadline(record));
  setChildren(findElement(".dialog-body"),
    createElement("div", { class: "overview" },
      createElement("img", { src: record.preview, alt: path }),
      createElement("div", {},
        renderPath(path),
        renderDecision(record),
        createElement("p", {}, decisionDescription),
        createElement("h3", {}, record.decision === "unknown" ? "Nearest classes" : "Probabilities"),
        createElement("ol", {}, listProbabilities(record).map((item) => createElement("li", {}, renderPrediction(item)))))),
    evidence.map(([label, url]) => [
      createElement("h3", {}, "Evidence for ", renderClassName(label)),
      createElement("img", { src: url, alt: `Each cell's evidence for ${label}` }),
    ]));
  openDialog(findElement("dialog"));
}

/** Return the most probable classes, best first, including every predicted label. */
function listProbabilities({ top, labels, probabilities }) {
  if (!probabilities) return top;
  return Object.entries(probabilities)
    .map(([label, confidence]) => ({ label, confidence }))
    .sort((a, b) => b.confidence - a.confidence)
    .filter(({ label }, index) => index < MAX_LISTED_PROBABILITIES || labels.includes(label));
}
