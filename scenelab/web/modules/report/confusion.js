// The most confused pairs of classes, and the confusion matrix.

import { createElement, findElement, setChildren } from "scenelab/components/dom.js";
import { formatCount, formatInteger } from "scenelab/components/format.js";
import { openClassGallery } from "scenelab/report/class_gallery.js";
import { activeMethod, classes as allClasses, getPrediction, oodClasses } from "scenelab/report/data.js";
import { openGallery } from "scenelab/report/gallery.js";

const MAX_LISTED_PAIRS = 10;
const MAX_FULL_MATRIX_CLASSES = 30;
const PARTIAL_MATRIX_CLASSES = 16;
const MAX_LARGE_CELL_CLASSES = 10;
// Both colours are light enough for dark text to keep a contrast of 4.5.
const CORRECT_RGB = "70 140 240";
const ERROR_RGB = "245 120 40";

const classes = allClasses.filter((name) => !oodClasses.has(name));

export function showConfusion() {
  const counts = countPredictions();
  const pairs = rankConfusedPairs(counts);
  setChildren(findElement("#pairs"), renderPairTable(pairs));

  const select = findElement("#around select");
  if (classes.length > MAX_FULL_MATRIX_CLASSES && select.length === 0) {
    setChildren(select, ["each other most", ...classes].map((name) => createElement("option", {}, name)));
    findElement("#around").hidden = false;
  }
  const showMatrix = () => {
    const matrixClasses = selectMatrixClasses(counts, pairs, classes[select.selectedIndex - 1]);
    setChildren(findElement("#partial"), matrixClasses.length < classes.length && (
      `This is part of the matrix: ${matrixClasses.length} of ${formatInteger(classes.length)} classes. `
      + "The last row and column hold the mistakes that involve the others."));
    setChildren(findElement("#matrix"), renderMatrix(counts, matrixClasses));
  };
  select.onchange = showMatrix;
  showMatrix();
}

/** Return the non-zero counts as `counts.get(label).get(predictedLabel)`. */
function countPredictions() {
  const counts = new Map(classes.map((name) => [name, new Map()]));
  for (const image of activeMethod.testImages) {
    const row = counts.get(image.label);
    const predictedLabel = getPrediction(image).label;
    row.set(predictedLabel, (row.get(predictedLabel) ?? 0) + 1);
  }
  return counts;
}

/** Return each confused pair once, in descending order of its errors in both directions. */
function rankConfusedPairs(counts) {
  const pairs = [];
  for (const [first, row] of counts) {
    for (const [second, forwardCount] of row) {
      const reverseCount = counts.get(second).get(first) ?? 0;
      if (forwardCount > reverseCount || (forwardCount === reverseCount && first < second)) {
        pairs.push({ first, second, forwardCount, reverseCount, totalCount: forwardCount + reverseCount });
      }
    }
  }
  return pairs.sort((a, b) => b.totalCount - a.totalCount);
}

function selectImages(labels, predictedLabels) {
  return activeMethod.testImages.filter((image) =>
    labels.includes(image.label) && predictedLabels.includes(getPrediction(image).label));
}

function getConfusionGroup(label, predictedLabel) {
  return { name: `${label} taken for ${predictedLabel}`, images: selectImages([label], [predictedLabel]) };
}

function openPairGallery(first, second) {
  const directions = [getConfusionGroup(first, second), getConfusionGroup(second, first)];
  const bothDirections = { name: "Both ways", images: directions.flatMap((group) => group.images) };
  openGallery(`${first} and ${second}`, [bothDirections, ...directions]);
}

function renderPairTable(pairs) {
  if (pairs.length === 0) return createElement("p", {}, "None.");
  const renderNumericCells = (tag, values) => values.map((value) => createElement(tag, { class: "number" }, `${value}`));
  const rows = pairs.slice(0, MAX_LISTED_PAIRS).map(({ first, second, forwardCount, reverseCount }) => {
    const button = createElement("button", { class: "link", onclick: () => openPairGallery(first, second) },
      createElement("bdi", {}, first), " and ", createElement("bdi", {}, second));
    return createElement("tr", {}, createElement("td", {}, button), renderNumericCells("td", [forwardCount, reverseCount]));
  });
  const header = createElement("tr", {}, createElement("th", {}, "A and B"), renderNumericCells("th", ["A as B", "B as A"]));
  return createElement("table", { class: "list" }, createElement("thead", {}, header), createElement("tbody", {}, rows));
}

/** Return every class if they fit; else those confused with `focusClass`, or with each other most. */
function selectMatrixClasses(counts, pairs, focusClass) {
  if (classes.length <= MAX_FULL_MATRIX_CLASSES) return classes;
  const listClasses = (somePairs) => [...new Set(somePairs.flatMap(({ first, second }) => [first, second]))];
  if (!focusClass) return [...new Set([...listClasses(pairs), ...classes])].slice(0, PARTIAL_MATRIX_CLASSES);
  const focusPairs = pairs.filter(({ first, second }) => first === focusClass || second === focusClass);
  const confusedClasses = listClasses(focusPairs).slice(0, PARTIAL_MATRIX_CLASSES);
  return [...new Set([focusClass, ...confusedClasses, ...counts.get(focusClass).keys()])];
}

/** Render a row and a column for each of `matrixClasses`, and one of each for all other classes. */
function renderMatrix(counts, matrixClasses) {
  const bins = matrixClasses.map((name) => ({ name, classes: [name], isOther: false }));
  const otherClasses = classes.filter((name) => !matrixClasses.includes(name));
  if (otherClasses.length > 0) bins.push({ name: "other classes", classes: otherClasses, isOther: true });

  const columnHeaders = bins.map(({ name, isOther }) =>
    createElement("th", { scope: "col", class: isOther ? "other" : "" }, createElement("span", { title: name }, name)));
  return createElement("table", { class: bins.length <= MAX_LARGE_CELL_CLASSES ? "few-classes" : "" },
    createElement("thead", {}, createElement("tr", {}, createElement("td", { style: "border: 0" }), columnHeaders)),
    createElement("tbody", {}, bins.map((rowBin) => renderMatrixRow(counts, rowBin, bins))));
}

function renderMatrixRow(counts, rowBin, bins) {
  const { name, isOther } = rowBin;
  const rowCounts = bins.map((columnBin) => countImages(counts, rowBin.classes, columnBin.classes));
  const rowTotal = rowCounts.reduce((sum, count) => sum + count, 0);
  const cells = bins.map((columnBin, index) => {
    const count = rowCounts[index];
    const isDiagonal = columnBin === rowBin;
    // The corner would mix the other classes' correct predictions with their mistakes.
    if (count === 0 || (isOther && isDiagonal)) return createElement("td");
    const title = `${name} taken for ${columnBin.name}`;
    return createElement("td", {}, createElement("button", {
      title,
      "aria-label": `${title}: ${formatCount(count, "image")}`,
      style: `background: rgb(${isDiagonal ? CORRECT_RGB : ERROR_RGB} / ${0.9 * Math.sqrt(count / rowTotal)})`,
      onclick: () => openGallery(title, [{ images: selectImages(rowBin.classes, columnBin.classes) }]),
    }, `${count}`));
  });
  const heading = isOther
    ? createElement("span", {}, name)
    : createElement("button", { class: "link", title: name, onclick: () => openClassGallery(name) }, name);
  return createElement("tr", {}, createElement("th", { scope: "row", class: isOther ? "other" : "" }, heading), cells);
}

function countImages(counts, labels, predictedLabels) {
  let total = 0;
  for (const label of labels) {
    for (const predictedLabel of predictedLabels) total += counts.get(label).get(predictedLabel) ?? 0;
  }
  return total;
}
