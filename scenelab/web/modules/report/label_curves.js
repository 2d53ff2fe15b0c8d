// A multi-label model's precision-recall curve for each label.

import { renderLineChart } from "scenelab/components/chart.js";
import { createElement, findElement, setChildren } from "scenelab/components/dom.js";
import { formatInteger, formatPercent } from "scenelab/components/format.js";
import { renderImageGrid } from "scenelab/components/image_grid.js";
import { createMatcher } from "scenelab/components/search.js";
import { openClassGallery } from "scenelab/report/class_gallery.js";
import { activeMethod } from "scenelab/report/data.js";

const CURVES_PER_PAGE = 12;

export function showLabelCurves() {
  const filterInput = findElement("#curves input");
  filterInput.oninput = () => {
    const isMatch = createMatcher(filterInput.value);
    const labels = activeMethod.labelCurves.filter(({ name }) => isMatch(name));
    setChildren(findElement("#curves .preview"), labels.length > 0
      ? renderImageGrid(labels, renderLabelCurve, { pageSize: CURVES_PER_PAGE })
      : createElement("p", {}, "No label matches."));
  };
  filterInput.oninput();
}

function renderLabelCurve({
  name, curve, averagePrecision, precision, recall, threshold, minPrecision, minRecall, missCount, falsePositiveCount, note,
}) {
  const renderGalleryButton = (text, count, groupKey) => count > 0 && createElement("button",
    { onclick: () => openClassGallery(name, groupKey) }, `${text} (${formatInteger(count)})`);
  const hasCurve = curve.length > 0;
  return createElement("figure", { class: "curve" },
    createElement("h3", {}, createElement("bdi", {}, name)),
    createElement("p", {}, hasCurve
      ? `Average precision ${formatPercent(averagePrecision)}, threshold ${formatPercent(threshold)}`
      : "No test image has this label."),
    hasCurve && renderLineChart({
      label: `Precision against recall for ${name}`,
      points: curve.map(([x, y]) => ({ x, y })),
      xAxis: { title: "Recall" },
      yAxis: { title: "Precision" },
      target: { x: minRecall, y: minPrecision },
      marker: precision !== null && { x: recall, y: precision },
    }),
    note && createElement("p", {}, note),
    createElement("div", { class: "row" },
      renderGalleryButton("Missed", missCount, "misses"),
      renderGalleryButton("False positives", falsePositiveCount, "falsePositives")));
}
