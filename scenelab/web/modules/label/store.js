// The page's state. Views subscribe to its events, and commands change it.
//
// A screen is `{request, groups, total, next_offset, is_waiting}`, and a group is `{kind, name, cards}`.
// scenelab/server/labelling/messages.py describes a card and the workspace.

import { parseLabelSet } from "scenelab/components/label_sets.js";
import { workspaceId } from "scenelab/label/api.js";

const events = new EventTarget();

export const store = {
  workspace: { task: "multiclass", classes: [], views: [] },
  screen: { request: {}, groups: [] },
  cards: [], // The screen's cards, in reading order.
  isLoading: true,
  focusIndex: 0,
  anchorIndex: 0, // The fixed end of a range selection.
  selectedCards: new Set(),
};

/** Call `listener` after each of the space-separated events: workspace, screen, cards, selection, loading. */
export function subscribe(eventNames, listener) {
  for (const name of eventNames.split(" ")) events.addEventListener(name, () => listener());
}

export function publish(eventName) {
  events.dispatchEvent(new Event(eventName));
}

export function setWorkspace(workspace) {
  if (JSON.stringify(workspace) === JSON.stringify(store.workspace)) return;
  store.workspace = workspace;
  publish("workspace");
}

export function setScreen(screen) {
  store.screen = screen;
  store.cards = screen.groups.flatMap((group) => group.cards);
  publish("screen");
  selectCard(0);
}

export function setLoading(isLoading) {
  store.isLoading = isLoading;
  publish("loading");
}

/** Focus the card at `index`. The selection becomes that card, a range up to it, or has it toggled. */
export function selectCard(index, { isRange = false, isToggle = false } = {}) {
  store.focusIndex = Math.max(0, Math.min(store.cards.length - 1, index));
  if (!isRange) store.anchorIndex = store.focusIndex;
  const [start, end] = [store.anchorIndex, store.focusIndex].sort((a, b) => a - b);
  const range = new Set(store.cards.slice(start, end + 1));
  store.selectedCards = isToggle ? store.selectedCards.symmetricDifference(range) : range;
  publish("selection");
}

/** Select `cards`, which are consecutive. */
export function selectCards(cards) {
  store.anchorIndex = store.cards.indexOf(cards[0]);
  selectCard(store.cards.indexOf(cards.at(-1)), { isRange: true });
}

export function getFocusedCard() {
  return store.cards[store.focusIndex];
}

export function getClassNames() {
  return store.workspace.classes.map(({ name }) => name);
}

export function isMultilabel() {
  return store.workspace.task === "multilabel";
}

/** Return the saved label, or else the suggested one, or else "". */
export function getShownLabel(card) {
  return card.annotation.label || card.suggestion;
}

/** Return the class names in a label, which under the multi-label task is a label set. */
export function getLabelNames(label) {
  if (isMultilabel()) return parseLabelSet(label).present;
  return label ? [label] : [];
}

/** Return whether confirming the screen would save the card's suggestion. */
export function isPending({ annotation, suggestion, is_locked: isLocked }) {
  const isIncomplete = !annotation.label || (isMultilabel() && parseLabelSet(annotation.label).unlabelled.length > 0);
  return Boolean(suggestion) && isIncomplete && !annotation.is_skipped && !isLocked;
}

/** Return a value that this tab stored before a reload, or undefined. */
export function readTabValue(name) {
  try {
    return JSON.parse(sessionStorage.getItem(`scenelab-${workspaceId}-${name}`)) ?? undefined;
  } catch {
    return undefined;
  }
}

export function writeTabValue(name, value) {
  const key = `scenelab-${workspaceId}-${name}`;
  try {
    sessionStorage.removeItem(key); // If the quota is exceeded, no outdated value stays.
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    // Without storage, the page works the same until a reload.
  }
}
