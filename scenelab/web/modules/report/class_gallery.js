// The galleries of a class and of a search. Both begin with the mistakes.

import { createMatcher, findExactName } from "scenelab/components/search.js";
import { activeMethod, classes, getPrediction, images, isMultilabel } from "scenelab/report/data.js";
import { openGallery } from "scenelab/report/gallery.js";
import { isMisclassified, listFalsePositives, listMisses } from "scenelab/report/mistakes.js";

/** @param {"misses" | "falsePositives"} [initialGroupKey] Defaults to the group of all images. */
export function openClassGallery(className, initialGroupKey) {
  const groups = buildClassGroups([className]);
  const initialGroup = groups.find(({ key, images }) => key === initialGroupKey && images.length > 0);
  openGallery(className, groups, initialGroup);
}

/** Open the images of the classes that match `query`, and those whose paths match it. */
export function openSearchGallery(query) {
  const isMatch = createMatcher(query);
  const exactName = findExactName(classes, query);
  const matchingClasses = new Set(classes.filter(isMatch));
  const matchingImages = images.filter((image) =>
    isMatch(image.path) || image.labels.some((name) => matchingClasses.has(name)));

  const groups = buildClassGroups(exactName === undefined ? matchingClasses : [exactName]);
  const classImages = new Set(groups[0].images);
  const otherImages = sortMistakesFirst(matchingImages.filter((image) => !classImages.has(image)));
  const title = `Images that match “${query}”`;
  if (classImages.size === 0) openGallery(title, [{ images: otherImages }]);
  else openGallery(title, [...groups, { name: "Other matches", images: otherImages }]);
}

/** Return the gallery's groups for some classes. The first has every image of the others. */
function buildClassGroups(classNames) {
  const nameSet = new Set(classNames);
  const hasClass = (names) => names.some((name) => nameSet.has(name));
  const { testImages, oodImages } = activeMethod;
  const misses = selectMistakes(testImages, listMisses, nameSet);
  const falsePositives = selectMistakes(testImages, listFalsePositives, nameSet);
  const mistakes = joinUnique(misses, falsePositives);
  const classTestImages = joinUnique(misses, [...testImages, ...oodImages].filter((image) => hasClass(image.labels)));
  const trainingImages = images.filter((image) => image.split === "train" && hasClass(image.labels));
  return [
    {
      name: "All",
      images: joinUnique(mistakes, classTestImages, trainingImages),
      description: "Mistakes come first: the class's images that the model missed, then others that it took for the class.",
    },
    { name: "Mistakes", images: mistakes },
    {
      key: "misses",
      name: "Missed",
      images: misses,
      description: "Labelled with the class, which the model did not predict. They lower its recall.",
    },
    {
      key: "falsePositives",
      name: isMultilabel ? "False positives" : "Others taken for it",
      images: falsePositives,
      description: "Not labelled with the class, which the model predicted. They lower its precision.",
    },
    { name: "Test", images: classTestImages },
    { name: "Training", images: trainingImages },
  ];
}

/** Return the images for which `listWrongClasses` gives a class in `nameSet`, most confident first. */
function selectMistakes(candidates, listWrongClasses, nameSet) {
  const confidences = new Map();
  for (const image of candidates) {
    const name = listWrongClasses(image).find((wrongName) => nameSet.has(wrongName));
    if (name === undefined) continue;
    const { confidence, labels, probabilities } = getPrediction(image);
    if (!isMultilabel) confidences.set(image, confidence);
    else confidences.set(image, labels.includes(name) ? probabilities.get(name) : 1 - probabilities.get(name));
  }
  return [...confidences.keys()].sort((a, b) => confidences.get(b) - confidences.get(a));
}

function sortMistakesFirst(someImages) {
  const imageSet = new Set(someImages);
  const mistakes = activeMethod.testImages.filter((image) => imageSet.has(image) && isMisclassified(image));
  return joinUnique(mistakes, someImages);
}

function joinUnique(...lists) {
  return [...new Set(lists.flat())];
}
