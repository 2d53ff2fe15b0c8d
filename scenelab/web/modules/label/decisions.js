// The commands that label the selected images or the whole screen.

import { formatLabelSet } from "scenelab/components/label_sets.js";
import { mode } from "scenelab/label/api.js";
import { saveAnnotations } from "scenelab/label/edits.js";
import { showAlert, showStatus } from "scenelab/label/messages.js";
import { FIRST_VIEW, enqueueLoad, fetchScreen } from "scenelab/label/screens.js";
import {
  getLabelNames, getShownLabel, isMultilabel, isPending, selectCard, store,
} from "scenelab/label/store.js";

/** Return whether every selected image shows the class `name`. */
export function hasClass(name) {
  const cards = [...store.selectedCards];
  return cards.length > 0 && cards.every((card) => getLabelNames(getShownLabel(card)).includes(name));
}

/** Label the selected images as `name`. Under the multi-label task, add or remove that label. */
export function assignClass(name) {
  if (!isMultilabel()) {
    annotateAndAdvance(() => ({ label: name }));
    return;
  }
  const isRemoved = hasClass(name);
  annotateSelection((card) => {
    const otherNames = getLabelNames(getShownLabel(card)).filter((other) => other !== name);
    return { label: formatLabelSet(isRemoved ? otherNames : [...otherNames, name]) };
  });
}

export function assignNoClass() {
  if (isMultilabel()) annotateAndAdvance(() => ({ label: formatLabelSet([]) }));
}

/** Use the label that the audit proposes. */
export function acceptAlternative() {
  annotateAndAdvance((card) => ({ label: card.alternative }), (card) => card.alternative);
}

export function clearAnnotation() {
  annotateSelection(() => ({ label: "" }));
}

export function isSelectionSkipped() {
  return store.selectedCards.size > 0 && [...store.selectedCards].every((card) => card.annotation.is_skipped);
}

/** Skip the selected images, or restore them if all are skipped. */
export function toggleSkipped() {
  if (!isSelectionSkipped()) annotateAndAdvance(() => ({ label: "", is_skipped: true }));
  else annotateSelection((card) => ({ label: mode === "review" ? card.suggestion : "" }));
}

/** Save the screen's pending suggestions, and load the next screen unless that fails. */
export function confirmScreen() {
  const { request, next_offset: nextOffset } = store.screen;
  const pendingCards = store.cards.filter(isPending);
  const isUntouched = store.cards.length > 0 && store.cards.every(({ annotation }) =>
    !annotation.label && !annotation.is_skipped);
  if (isUntouched && pendingCards.length === 0 && nextOffset === 0) {
    showStatus("These images have no suggestion to confirm. Choose a class for each.");
    return;
  }
  const saving = pendingCards.length === 0 || saveAnnotations(pendingCards, (card) => ({ label: card.suggestion }));
  enqueueLoad(async () => {
    if (await saving) await fetchScreen(nextOffset === null ? { view: FIRST_VIEW } : { ...request, offset: nextOffset });
  });
}

function annotateAndAdvance(getAnnotation, isEligible) {
  const cards = annotateSelection(getAnnotation, isEligible);
  if (cards.length > 0) selectCard(store.cards.indexOf(cards.at(-1)) + 1);
}

/** Save the selected cards that can be edited, and return them. */
function annotateSelection(getAnnotation, isEligible = () => true) {
  const selectedCards = store.cards.filter((card) => store.selectedCards.has(card) && isEligible(card));
  const cards = selectedCards.filter((card) => !card.is_locked);
  if (cards.length > 0) {
    saveAnnotations(cards, getAnnotation);
  } else if (selectedCards.length > 0) {
    showAlert("This page didn't write that label, so it won't change it. Edit its row in labels.csv.");
  }
  return cards;
}
