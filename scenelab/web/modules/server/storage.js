// Keep the results in IndexedDB, so that a reload doesn't erase them.
//
// Evidence images have their own object store, and are read only when they are displayed.

import { settings } from "scenelab/server/settings.js";

const STORE_NAMES = ["entries", "evidence"];
// Keys are [model digest, entry ID], and IndexedDB sorts an array after every string.
const MODEL_KEY_RANGE = IDBKeyRange.bound([settings.modelDigest], [settings.modelDigest, []]);

const databasePromise = new Promise((resolve, reject) => {
  const request = indexedDB.open("scenelab-predictions");
  request.onupgradeneeded = () => {
    for (const name of STORE_NAMES) request.result.createObjectStore(name);
  };
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

/** Call `operate(entryStore, evidenceStore)`, commit, and return its request's result, if any. */
async function runTransaction(mode, operate) {
  const transaction = (await databasePromise).transaction(STORE_NAMES, mode);
  const request = operate(...STORE_NAMES.map((name) => transaction.objectStore(name)));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request?.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

/** Return the current model's stored entries. Like every function here, it may reject. */
export function loadEntries() {
  return runTransaction("readonly", (entryStore) => entryStore.getAll(MODEL_KEY_RANGE));
}

export function loadEvidence(entryId) {
  return runTransaction("readonly", (_, evidenceStore) => evidenceStore.get([settings.modelDigest, entryId]));
}

/** Store `entries`, without their files. */
export function saveEntries(entries) {
  return runTransaction("readwrite", (entryStore, evidenceStore) => {
    for (const { id, path, index, record, error, evidence } of entries) {
      entryStore.put({ id, path, index, record, error }, [settings.modelDigest, id]);
      if (evidence) evidenceStore.put(evidence, [settings.modelDigest, id]);
    }
  });
}

/** Delete the stored results of every model. */
export function deleteEntries() {
  return runTransaction("readwrite", (...stores) => {
    for (const store of stores) store.clear();
  });
}
