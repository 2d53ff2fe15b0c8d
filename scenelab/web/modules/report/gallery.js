// Image cards, and the dialog that lists them.
//
// A group is `{images, name?, description?, findingKind?}`. Its cards caption the finding of that kind.

import { openDialog } from "scenelab/components/dialog.js";
import { createElement, findElement, setChildren } from "scenelab/components/dom.js";
import { formatCount, formatInteger } from "scenelab/components/format.js";
import { renderImageCard, renderImageGrid } from "scenelab/components/image_grid.js";
import { renderTabs } from "scenelab/components/tabs.js";
import { renderCopyButton } from "scenelab/components/transfer.js";
import { renderCorrectionCheckboxes } from "scenelab/report/correction_controls.js";
import { getPrediction } from "scenelab/report/data.js";
import {
  renderFindingCaption, renderImage, renderLabelCaption, renderPathLink, renderPredictionCaption,
} from "scenelab/report/image.js";
import { openViewer } from "scenelab/report/viewer.js";

const PREVIEW_CARD_COUNT = 6;

export function openGallery(title, groups, initialGroup) {
  findElement("#viewer").close();
  const countSuffix = groups.length === 1 && ` (${formatInteger(groups[0].images.length)})`;
  setChildren(findElement("#gallery h2"), title, countSuffix);
  const body = setChildren(findElement("#gallery .dialog-body"), renderTabs(groups, renderGroup, initialGroup));
  openDialog(findElement("#gallery"));
  body.scrollTop = 0;
}

/** Show each group's first cards in `section`, with a button that opens the whole group. */
export function showPreview(section, groups) {
  const title = findElement("h2", section).textContent;
  const renderPreview = (group) => [
    createElement("div", { class: "cards" },
      group.images.slice(0, PREVIEW_CARD_COUNT).map((_, index) => renderCard(group, index))),
    createElement("button", { class: "all", onclick: () => openGallery(title, groups, group) },
      `Open all ${formatInteger(group.images.length)}`),
  ];
  setChildren(findElement(".preview", section), renderTabs(groups, renderPreview));
}

function renderGroup(group) {
  const formatPaths = () => group.images.map((image) => `${image.path}\n`).join("");
  return [
    renderCopyButton(`Copy ${formatCount(group.images.length, "path")}`, formatPaths),
    renderImageGrid(group.images, (_, index) => renderCard(group, index)),
  ];
}

function renderCard(group, index) {
  const image = group.images[index];
  const prediction = getPrediction(image);
  let finding = image.findings.find(({ kind }) => kind === group.findingKind);
  if (!prediction) finding ??= image.findings[0];

  let caption;
  if (finding) caption = renderFindingCaption(finding);
  else if (prediction) caption = renderPredictionCaption(image, prediction);
  return renderImageCard({
    image: renderImage(image),
    buttonAttributes: { "aria-label": `Enlarge ${image.path}`, onclick: () => openViewer(group.images, index) },
    caption: [renderLabelCaption(image), caption, renderPathLink(image)],
    controls: renderCorrectionCheckboxes(image, finding ? finding.suggestion : prediction?.label),
  });
}
