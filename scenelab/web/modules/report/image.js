// Display one image, its path and its captions.

import { createElement } from "scenelab/components/dom.js";
import { formatPercent } from "scenelab/components/format.js";
import { renderImageWithFallback, renderPath } from "scenelab/components/image_grid.js";
import { listLabelChanges } from "scenelab/components/label_sets.js";
import { renderClassName, renderPrediction } from "scenelab/components/prediction.js";
import { isMultilabel, isOutOfDistribution } from "scenelab/report/data.js";
import { describeMissingFile, getFileUrl } from "scenelab/report/file_links.js";
import { isMisclassified, listFalsePositives, listMisses } from "scenelab/report/mistakes.js";

const DECISION_CAPTIONS = { accept: "accepted", review: "for review", unknown: "called unknown" };

/** Render the thumbnail or the file, falling back to the other and then to a placeholder. */
export function renderImage(image, { preferFile = false } = {}) {
  const urls = [image.thumbnail && `data:image/jpeg;base64,${image.thumbnail}`, getFileUrl(image)];
  return renderImageWithFallback(preferFile ? urls.toReversed() : urls,
    { alt: image.path, placeholderText: describeMissingFile(image), loading: preferFile ? "eager" : "lazy" });
}

export function renderPathLink(image) {
  return renderPath(image.path, getFileUrl(image));
}

export function renderLabelCaption(image) {
  return createElement("div", {},
    image.label ? ["Labelled ", renderClassNames(image.labels)] : "Left out of the dataset",
    image.originalLabel && ` (was ${image.originalLabel})`,
    image.isUnchecked && " · unchecked",
    image.split === "train" && " · training");
}

export function renderPredictionCaption(image, prediction, prefix = "Predicted ") {
  const decision = prediction.decision && ` · ${DECISION_CAPTIONS[prediction.decision]}`;
  if (isMultilabel) {
    return [
      createElement("div", {}, prefix, renderClassNames(prediction.labels), decision),
      renderWrongLabels("False positive: ", listFalsePositives(image, prediction), prediction),
      renderWrongLabels("Missed: ", listMisses(image, prediction), prediction),
    ];
  }
  const isError = isOutOfDistribution(image) ? prediction.decision === "accept" : isMisclassified(image, prediction);
  return createElement("div", { class: isError ? "error" : "" }, prefix, renderPrediction(prediction), decision);
}

export function renderFindingCaption({ image, kind, suggestion, otherImage }) {
  const otherName = otherImage?.label ? renderClassNames(otherImage.labels) : otherImage?.path;
  const captions = {
    conflict: ["Also filed as ", otherName ?? "another class"],
    copy: ["A copy of ", otherImage?.path ?? "another image"],
    odd: "Unlike the other images",
  };
  const caption = captions[kind] ?? describeSuggestion(image, suggestion, kind === "weak_label");
  return createElement("div", { class: "error" }, caption);
}

function describeSuggestion(image, suggestion, isWeak) {
  if (!isMultilabel) return [isWeak ? "Might be " : "Looks like ", renderClassName(suggestion)];
  return listLabelChanges(image.label, suggestion).map(({ name, isPresent }) => createElement("div", {},
    isWeak ? "Might " : "Seems to ", isPresent ? "have " : "lack ", renderClassName(name)));
}

function renderClassNames(names) {
  if (names.length === 0) return createElement("i", {}, "none");
  return names.map((name, index) => [index > 0 && ", ", renderClassName(name)]);
}

function renderWrongLabels(prefix, names, { probabilities }) {
  return names.length > 0 && createElement("div", { class: "error" }, prefix, names.map((name, index) =>
    [index > 0 && ", ", renderClassName(name), ` (${formatPercent(probabilities.get(name))})`]));
}
