// List the images in a drop or a file input, by the rules that `scenelab predict` uses.

import { settings } from "scenelab/server/settings.js";

/**
 * @typedef {{path: string, file: File}} NamedFile `path` starts with the chosen directory's name.
 * @typedef {{images: NamedFile[], skippedCount: number, unreadablePaths: string[]}} Selection
 */

/** Return the `Selection` of a file input's files. */
export function listChosenFiles(files) {
  return selectImages([...files].map((file) => ({ path: file.webkitRelativePath || file.name, file })), []);
}

/** Return the `Selection` of a drop. Call it synchronously, since `dataTransfer` then expires. */
export async function listDroppedFiles(dataTransfer) {
  const items = [...dataTransfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const namedFiles = [];
  const unreadablePaths = [];

  async function visitEntry(entry, path) {
    try {
      if (entry.isFile) {
        namedFiles.push({ path, file: await new Promise(entry.file.bind(entry)) });
        return;
      }
      const children = (await readDirectory(entry)).filter((child) => !isHiddenName(child.name));
      await Promise.all(children.map((child) => visitEntry(child, `${path}/${child.name}`)));
    } catch {
      unreadablePaths.push(path);
    }
  }

  for (const { entry, file } of items) {
    if (entry?.isDirectory) await visitEntry(entry, entry.name);
    else if (file) namedFiles.push({ path: file.name, file });
  }
  return selectImages(namedFiles, unreadablePaths);
}

async function readDirectory(directoryEntry) {
  const reader = directoryEntry.createReader();
  const children = [];
  // Chromium returns at most 100 entries for each call.
  for (;;) {
    const batch = await new Promise(reader.readEntries.bind(reader));
    if (batch.length === 0) return children;
    children.push(...batch);
  }
}

function selectImages(namedFiles, unreadablePaths) {
  const visibleFiles = namedFiles.filter(({ path }) => !path.split("/").slice(1).some(isHiddenName));
  const { compare } = new Intl.Collator("en", { numeric: true });
  const images = visibleFiles.filter(isCandidateImage).sort((a, b) => compare(a.path, b.path));
  return { images, skippedCount: visibleFiles.length - images.length, unreadablePaths };
}

/** A file that was chosen by itself is sent whatever its name, unless it is a video or audio. */
function isCandidateImage({ path, file }) {
  if (!path.includes("/")) return !/^(video|audio)\//.test(file.type);
  const name = file.name.toLowerCase();
  return settings.imageSuffixes.some((suffix) => name.endsWith(suffix)) && !name.endsWith(settings.evidenceSuffix);
}

function isHiddenName(name) {
  const lowerCaseName = name.toLowerCase();
  return settings.hiddenNames.includes(lowerCaseName)
    || settings.hiddenPrefixes.some((prefix) => lowerCaseName.startsWith(prefix));
}
