// Entry point of the prediction server's page: connect its controls to the queue of images.

import { createElement, findElement, setChildren } from "scenelab/components/dom.js";
import { formatCount } from "scenelab/components/format.js";
import { downloadCsv } from "scenelab/components/transfer.js";
import { listChosenFiles, listDroppedFiles } from "scenelab/server/files.js";
import { getStatus, PredictionQueue } from "scenelab/server/queue.js";
import { canRetry, renderResults } from "scenelab/server/results.js";
import { formatResultTable } from "scenelab/server/table.js";

let animationFrame;
const queue = new PredictionQueue({
  onChange() {
    cancelAnimationFrame(animationFrame);
    animationFrame = requestAnimationFrame(() => renderResults(queue));
  },
  onStorageError() {
    findElement("#storage-warning").hidden = false;
  },
});
const restoration = queue.restoreEntries();

async function addSelection({ images, skippedCount, unreadablePaths }) {
  await restoration;
  const repeatedCount = images.length - queue.addImages(images);
  setChildren(findElement("#notice"),
    images.length === 0 && "Found no images. ",
    skippedCount > 0 && `Skipped ${formatCount(skippedCount, "other file")}, such as videos or documents. `,
    repeatedCount > 0 && `Already on this page: ${formatCount(repeatedCount, "image")}. `,
    unreadablePaths.length > 0 && `The browser can't read ${unreadablePaths.join(", ")}.`);
}

const fileInput = findElement("#files");
const directoryInput = createElement("input", { type: "file", webkitdirectory: "" });
for (const input of [fileInput, directoryInput]) {
  input.addEventListener("change", () => {
    addSelection(listChosenFiles(input.files));
    input.value = ""; // Otherwise choosing the same file again fires no event.
  });
}
findElement("#choose-directory").addEventListener("click", () => directoryInput.click());

addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", async (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  addSelection(await listDroppedFiles(event.dataTransfer));
});
// Chromium offers a dragged preview as a file, which would be classified as a new image.
addEventListener("dragstart", (event) => {
  if (event.target instanceof HTMLImageElement) event.preventDefault();
});

findElement("#download").addEventListener("click", () => {
  downloadCsv("predictions.csv", formatResultTable(queue.listEntries().filter((entry) => entry.record)));
});
findElement("#retry").addEventListener("click", () => queue.queueEntries(queue.listEntries().filter(canRetry)));
findElement("#clear").addEventListener("click", () => {
  if (!confirm("Remove every result from this page? Your files are not changed.")) return;
  setChildren(findElement("#notice"));
  queue.clearEntries();
});
findElement("#close-details").addEventListener("click", () => findElement("dialog").close());
addEventListener("beforeunload", (event) => {
  if (queue.listEntries().some((entry) => getStatus(entry) === "pending")) event.preventDefault();
});
