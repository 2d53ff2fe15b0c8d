// A multi-label sample's labels as text, in the format of scenelab/datasets/label_sets.py.

/** Parse `sea;?sunset` as `{present: ["sea"], unlabelled: ["sunset"]}`. */
export function parseLabelSet(text) {
  const names = text.split(";").filter((name) => name && name !== "none");
  return {
    present: names.filter((name) => !name.startsWith("?")),
    unlabelled: names.filter((name) => name.startsWith("?")).map((name) => name.slice(1)),
  };
}

export function formatLabelSet(present, unlabelled = []) {
  const presentNames = present.length > 0 ? present.toSorted(compareCodePoints) : ["none"];
  return [...presentNames, ...unlabelled.toSorted(compareCodePoints).map((name) => `?${name}`)].join(";");
}

/** Return the label set `text` with `name` marked as present or as absent. */
export function setLabelPresence(text, name, isPresent) {
  const { present, unlabelled } = parseLabelSet(text);
  const removeName = (names) => names.filter((other) => other !== name);
  return formatLabelSet(isPresent ? [...removeName(present), name] : removeName(present), removeName(unlabelled));
}

/** List `{name, isPresent}` for each label that `newText` adds to `oldText` or removes from it. */
export function listLabelChanges(oldText, newText) {
  const [oldNames, newNames] = [oldText, newText].map((text) => parseLabelSet(text).present);
  return [
    ...newNames.filter((name) => !oldNames.includes(name)).map((name) => ({ name, isPresent: true })),
    ...oldNames.filter((name) => !newNames.includes(name)).map((name) => ({ name, isPresent: false })),
  ];
}

// Python orders strings by code point, and JavaScript by UTF-16 code unit.
function compareCodePoints(first, second) {
  let index = 0;
  while (index < first.length && first[index] === second[index]) index += 1;
  return (first.codePointAt(index) ?? -1) - (second.codePointAt(index) ?? -1);
}
