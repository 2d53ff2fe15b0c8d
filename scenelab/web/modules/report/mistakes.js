// Compare an image's labels with a prediction, which defaults to the active method's.

import { getPrediction, oodClasses } from "scenelab/report/data.js";

/** List the image's classes that the model has and did not predict. */
export function listMisses(image, prediction = getPrediction(image)) {
  if (!prediction) return [];
  return image.labels.filter((name) => !prediction.labels.includes(name) && !oodClasses.has(name));
}

/** List the predicted classes that the image is labelled as not having. */
export function listFalsePositives(image, prediction = getPrediction(image)) {
  if (!prediction) return [];
  return prediction.labels.filter((name) => !image.labels.includes(name) && !image.unlabelled.includes(name));
}

export function isMisclassified(image, prediction = getPrediction(image)) {
  return listMisses(image, prediction).length + listFalsePositives(image, prediction).length > 0;
}
