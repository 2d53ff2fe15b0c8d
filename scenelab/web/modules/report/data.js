// Decode the JSON that scenelab/report/page_data.py embeds in the page.
//
// An image and a prediction both have `label`, the text in the manifest or in predictions.csv, and
// `labels`, the classes that this text names. Only a multi-label task has other than one.

import { findElement } from "scenelab/components/dom.js";
import { parseLabelSet } from "scenelab/components/label_sets.js";

const data = JSON.parse(findElement("#data").textContent);
const thumbnails = JSON.parse(findElement("#thumbnails").textContent);

export const { classes, bestMethod, command, corrections, datasetUrl, isMultilabel, linkableSuffixes, terms } = data;

/** The labels that the model lacks. Their images are out-of-distribution, and are not scored. */
export const oodClasses = new Set(data.oodClasses);

const labelSets = data.labelTexts.map((label) => {
  const { present, unlabelled } = isMultilabel ? parseLabelSet(label) : { present: [label], unlabelled: [] };
  return { label, labels: present, unlabelled };
});

/** Every image. `label` is undefined for a file that `prepare` excluded from the manifest. */
export const images = data.images.map(([path, labelIndex, split, digestBase64], index) => ({
  path,
  split,
  digestBase64,
  ...(labelSets[labelIndex] ?? { labels: [], unlabelled: [] }),
  thumbnail: thumbnails[index],
  predictions: {},
  findings: [],
  conflictingImages: [],
}));

export const imageByPath = new Map(images.map((image) => [image.path, image]));

/** Each method by its key. `testImages` and `oodImages` are in descending order of confidence. */
export const methods = {};
for (const [key, { predictions, ...method }] of Object.entries(data.methods)) {
  const testImages = [];
  const oodImages = [];
  for (const [imageIndex, labelIndex, confidence, decisionIndex, probabilities] of predictions) {
    const image = images[imageIndex];
    image.predictions[key] = {
      ...labelSets[labelIndex],
      confidence,
      decision: data.decisions[decisionIndex],
      probabilities: probabilities && new Map(probabilities.map(([index, value]) => [classes[index], value])),
    };
    (isOutOfDistribution(image) ? oodImages : testImages).push(image);
  }
  methods[key] = { ...method, key, testImages, oodImages };
}

/** The audit's findings, most suspect first. */
export const findings = [];
for (const [imageIndex, kind, suggestionIndex, otherIndex] of data.findings) {
  const image = images[imageIndex];
  const otherImage = images[otherIndex];
  const finding = { image, kind, suggestion: data.labelTexts[suggestionIndex], otherImage };
  findings.push(finding);
  image.findings.push(finding);
  if (kind === "conflict" && otherImage) {
    image.conflictingImages.push(otherImage);
    otherImage.conflictingImages.push(image);
  }
}

for (const [imageIndex, rows] of data.evidence) {
  images[imageIndex].evidence = rows.map(([classIndex, baseline, ...contributions]) =>
    ({ className: classes[classIndex], baseline, contributions }));
}
for (const [imageIndex, label] of data.originalLabels) images[imageIndex].originalLabel = label;
for (const imageIndex of data.uncheckedImages) images[imageIndex].isUnchecked = true;

/** The method whose predictions the page displays. */
export let activeMethod = methods[bestMethod];

export function setActiveMethod(key) {
  activeMethod = methods[key];
}

/** Return the active method's prediction, or undefined outside the test split. */
export function getPrediction(image) {
  return image.predictions[activeMethod.key];
}

export function isOutOfDistribution(image) {
  return !isMultilabel && oodClasses.has(image.label);
}

/** Return the file's SHA-256 in hexadecimal, or "" if it was unreadable. */
export function getSha256(image) {
  const bytes = [...atob(image.digestBase64)].map((character) => character.charCodeAt(0));
  return bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
}
