// Locate the dataset's files; see scenelab/report/dataset_location.py.

import { datasetUrl, linkableSuffixes } from "scenelab/report/data.js";

// A page from a web server may not load `file:` URLs.
const isServed = location.protocol !== "file:";

let localDatasetUrl;

/** Return the file's URL, or undefined if the dataset's location is unknown on this machine. */
export function getFileUrl(image) {
  const directoryUrl = datasetUrl ?? readLocalDatasetUrl();
  if (!directoryUrl) return undefined;
  return `${directoryUrl}/${image.path.split("/").map(encodeURIComponent).join("/")}`;
}

/** Return the most probable reason that the browser can't display the file. */
export function describeMissingFile(image) {
  if (!linkableSuffixes.some((suffix) => image.path.toLowerCase().endsWith(suffix))) {
    return "No preview: this browser can't show the file's format.";
  }
  if (isServed) return "No preview: this web server doesn't serve the dataset's files. Open the report from disk instead.";
  if (!getFileUrl(image)) return "No preview: the report doesn't record where the dataset is.";
  return "No preview: the file has moved, or isn't on this machine.";
}

// data/dataset_location.css sets these properties.
function readLocalDatasetUrl() {
  localDatasetUrl ??= getComputedStyle(document.documentElement)
    .getPropertyValue(isServed ? "--relative-dataset-url" : "--dataset-url").trim().replaceAll('"', "");
  return localDatasetUrl;
}
