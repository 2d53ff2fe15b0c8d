// Class chips, and the captions of cards.

import { createElement } from "scenelab/components/dom.js";
import { formatWholePercent } from "scenelab/components/format.js";
import { mode } from "scenelab/label/api.js";
import { getClassNames, getLabelNames, getShownLabel, isPending } from "scenelab/label/store.js";

const CLASS_HUES = [255, 28, 150, 310, 75, 200, 352, 120, 282, 52]; // OKLCH angles, in degrees.

/** Return the style that sets the colour of the class `name`. */
export function getClassStyle(name) {
  const index = getClassNames().indexOf(name);
  return index < 0 ? "--chroma: 0" : `--chroma: .15; --hue: ${CLASS_HUES[index % CLASS_HUES.length]}`;
}

/** Return "skipped", "pending", "saved" or "empty". */
export function getCardStatus(card) {
  if (card.annotation.is_skipped) return "skipped";
  if (isPending(card)) return "pending";
  return card.annotation.label ? "saved" : "empty";
}

/** Return the text of a card for screen readers. */
export function describeCard(card) {
  const label = formatLabel(getShownLabel(card));
  const descriptions = {
    skipped: mode === "review" ? "left out" : "skipped",
    pending: `${label}, not confirmed`,
    saved: `${label}, saved`,
    empty: "not labelled",
  };
  return [card.path, descriptions[getCardStatus(card)], card.note].filter(Boolean).join(": ");
}

export function renderCaption(card) {
  const status = getCardStatus(card);
  if (status === "skipped") return createElement("span", { class: "detail" }, mode === "review" ? "Left out" : "Skipped");
  if (status === "empty") return createElement("span", { class: "detail" }, card.note || "Not labelled");

  const names = getLabelNames(getShownLabel(card));
  const chips = (names.length > 0 ? names : ["none"]).map((name) =>
    createElement("bdi", { class: `chip ${status}`, style: getClassStyle(name) }, name));
  return [chips, renderDetail(card, status)];
}

function renderDetail(card, status) {
  const details = [];
  if (status === "pending" && card.confidence !== null) details.push(formatWholePercent(card.confidence));
  if (card.alternative && status === "pending") details.push(`Model: ${formatLabel(card.alternative)}`);
  if (card.note) details.push(card.note);
  if (card.annotation.split === "test" && mode === "label") details.push("test");
  if (card.is_locked) details.push("read-only");
  return details.length > 0 && createElement("bdi", { class: "detail" }, details.join(" · "));
}

function formatLabel(label) {
  return getLabelNames(label).join(", ") || "none";
}
