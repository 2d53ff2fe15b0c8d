// The images on the page, and the queue that classifies them.

import { requestPrediction } from "scenelab/server/requests.js";
import { settings } from "scenelab/server/settings.js";
import { deleteEntries, loadEntries, saveEntries } from "scenelab/server/storage.js";

/**
 * @typedef {object} Entry One image. It is pending while it has neither `record` nor `error`.
 * @property {string} id Its path, size and modification time.
 * @property {string} path
 * @property {number} index Its position on the page. Later additions come first.
 * @property {File} [file] Missing after a reload.
 * @property {object} [record] The server's record, without the evidence.
 * @property {[string, string][]} [evidence] Labels and their images, until these are stored.
 * @property {string} [error]
 */

/** Return `pending`, `failed`, or the entry's decision. */
export function getStatus(entry) {
  return entry.record?.decision ?? (entry.error ? "failed" : "pending");
}

export class PredictionQueue {
  #entriesById = new Map();
  #waitingEntries = [];
  #requestCount = 0;
  #minIndex = 0;
  #onChange;
  #onStorageError;

  /** @param {{onChange: () => void, onStorageError: () => void}} listeners */
  constructor({ onChange, onStorageError }) {
    this.#onChange = onChange;
    this.#onStorageError = onStorageError;
  }

  /** Return every `Entry`, in display order. */
  listEntries() {
    return [...this.#entriesById.values()].sort((a, b) => a.index - b.index);
  }

  /** Load the entries from before the last reload. */
  async restoreEntries() {
    for (const entry of (await loadEntries().catch(this.#onStorageError)) ?? []) {
      if (getStatus(entry) === "pending") entry.error = "the page was reloaded first; add the file again";
      this.#entriesById.set(entry.id, entry);
      this.#minIndex = Math.min(this.#minIndex, entry.index);
    }
    this.#onChange();
  }

  /** Queue the images that are new or have failed, and return their number. */
  addImages(images) {
    const entries = new Set();
    this.#minIndex -= images.length;
    for (const [offset, { path, file }] of images.entries()) {
      const id = JSON.stringify([path, file.size, file.lastModified]);
      const existingEntry = this.#entriesById.get(id);
      if (existingEntry && getStatus(existingEntry) !== "failed") continue;
      const entry = Object.assign(existingEntry ?? { id, path, index: this.#minIndex + offset }, { file });
      this.#entriesById.set(id, entry);
      entries.add(entry);
    }
    this.queueEntries([...entries]);
    return entries.size;
  }

  /** Classify `entries`, each of which has a `file` and is new or has failed. */
  queueEntries(entries) {
    for (const entry of entries) {
      entry.error = undefined;
      this.#waitingEntries.push(entry);
    }
    saveEntries(entries).catch(this.#onStorageError);
    this.#startRequests();
    this.#onChange();
  }

  /** Remove every entry, including the stored and the pending ones. */
  async clearEntries() {
    this.#entriesById.clear();
    this.#waitingEntries = [];
    await deleteEntries().catch(this.#onStorageError);
    this.#onChange();
  }

  #startRequests() {
    while (this.#requestCount < settings.concurrency && this.#waitingEntries.length > 0) {
      this.#requestCount += 1;
      this.#classifyEntry(this.#waitingEntries.shift()).finally(() => {
        this.#requestCount -= 1;
        this.#startRequests();
      });
    }
  }

  async #classifyEntry(entry) {
    const { error, evidence, label_evidence: labelEvidence, ...record } = await requestPrediction(entry.file);
    if (this.#entriesById.get(entry.id) !== entry) return; // It was cleared during the request.

    const result = error ? { error } : { record };
    if (labelEvidence) result.evidence = Object.entries(labelEvidence);
    else if (evidence) result.evidence = [[record.label, evidence]];
    // A result is displayed only once a reload can't lose it.
    try {
      await saveEntries([{ ...entry, ...result }]);
      delete result.evidence;
    } catch {
      this.#onStorageError();
    }
    Object.assign(entry, result);
    this.#onChange();
  }
}
