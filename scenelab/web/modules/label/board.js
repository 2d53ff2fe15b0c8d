// The grid of images: rendering, sizing and selection.

import { createElement, findElement, findElements, setChildren } from "scenelab/components/dom.js";
import { formatInteger } from "scenelab/components/format.js";
import { renderImageWithFallback } from "scenelab/components/image_grid.js";
import { getImageUrl } from "scenelab/label/api.js";
import { describeCard, getCardStatus, getClassStyle, renderCaption } from "scenelab/label/captions.js";
import { MIN_IMAGE_HEIGHT, computeLayout } from "scenelab/label/layout.js";
import { narrowLayout } from "scenelab/label/screens.js";
import { selectCard, selectCards, store, subscribe } from "scenelab/label/store.js";
import { toggleViewer } from "scenelab/label/viewer.js";

const MIN_ASPECT_RATIO = 0.75;
const MAX_ASPECT_RATIO = 1.8;
const TITLE_BY_GROUP_KIND = {
  random: "Random sample: label each one",
  unsuggested: "No suggestion yet",
  results: "Best match first",
};

const board = findElement("#board");
let cardElements = [];
let columnCount = 1;
let aspectRatio = 4 / 3;
let hasAspectRatio = false;

subscribe("screen", renderBoard);
subscribe("cards workspace", updateCaptions);
subscribe("cards", arrangeCards);
subscribe("selection", updateSelection);
subscribe("loading", () => board.setAttribute("aria-busy", store.isLoading));
new ResizeObserver(arrangeCards).observe(board);

/** Move the keyboard focus to the focused card. */
export function focusBoard() {
  cardElements[store.focusIndex]?.focus({ preventScroll: true });
}

/** Return the index of the card above (`direction` -1) or below (1) the focused one. */
export function findCardInAdjacentRow(direction) {
  const row = Math.floor(store.focusIndex / columnCount) + direction;
  const hasRow = row >= 0 && row * columnCount < store.cards.length;
  return hasRow ? store.focusIndex + direction * columnCount : store.focusIndex;
}

function renderBoard() {
  setChildren(board, store.screen.groups.map(renderGroup));
  cardElements = findElements(".tile", board);
  board.hidden = store.cards.length === 0;
  updateCaptions();
  arrangeCards();
  for (const element of [board, findElement("#scroller")]) element.scrollTop = 0;
  adoptAspectRatio(findElements("img", board));
}

/** The groups flow through one grid. Each tile has its group's title, shown where a row's run starts. */
function renderGroup({ kind, name, cards }) {
  const title = TITLE_BY_GROUP_KIND[kind] ?? name;
  const renderTitle = () => createElement("div", {
    class: "group-title",
    title: "Select this group",
    onclick(event) {
      event.stopPropagation();
      selectCards(cards);
    },
  }, createElement("bdi", {}, title), createElement("span", {}, formatInteger(cards.length)));
  return createElement("section", { class: `group ${kind}`, role: "group", "aria-label": title, style: getClassStyle(name) },
    cards.map((card) => renderCard(card, renderTitle())));
}

function renderCard(card, groupTitle) {
  const index = store.cards.indexOf(card);
  const image = renderImageWithFallback([getImageUrl(card.path)], { alt: "", loading: "eager" });
  return createElement("div", {
    class: "tile",
    role: "option",
    title: card.path,
    "data-path": card.path,
    onclick: (event) => selectCard(index, { isRange: event.shiftKey, isToggle: event.ctrlKey || event.metaKey }),
    ondblclick: toggleViewer,
  }, groupTitle, createElement("div", { class: "frame" }, image), createElement("div", { class: "caption" }));
}

function updateCaptions() {
  for (const [index, card] of store.cards.entries()) {
    const element = cardElements[index];
    element.dataset.status = getCardStatus(card);
    element.setAttribute("aria-label", describeCard(card));
    setChildren(findElement(".caption", element), renderCaption(card));
  }
}

function updateSelection() {
  for (const [index, element] of cardElements.entries()) {
    element.setAttribute("aria-selected", store.selectedCards.has(store.cards[index]));
    element.tabIndex = index === store.focusIndex ? 0 : -1;
  }
  cardElements[store.focusIndex]?.scrollIntoView({ block: "nearest" });
  const isTyping = document.activeElement.matches("input, select");
  if (!isTyping && !findElement("dialog[open]")) focusBoard();
}

function arrangeCards() {
  if (board.hidden) return;
  const { paddingLeft, paddingTop } = getComputedStyle(board);
  const layout = computeLayout(store.cards.length, aspectRatio, {
    width: board.offsetWidth - 2 * parseFloat(paddingLeft),
    height: narrowLayout.matches ? Infinity : board.offsetHeight - 2 * parseFloat(paddingTop),
  });
  ({ columnCount } = layout);
  board.style.setProperty("--column-count", columnCount);
  board.style.setProperty("--image-height", `${layout.imageHeight}px`);

  let index = 0;
  for (const { cards } of store.screen.groups) {
    for (const position of cards.keys()) {
      const column = index % columnCount;
      const runLength = Math.min(cards.length - position, columnCount - column);
      const element = cardElements[index];
      element.classList.toggle("run-start", position === 0 || column === 0);
      element.classList.toggle("run-end", runLength === 1);
      element.style.setProperty("--run-length", runLength);
      index += 1;
    }
  }

  // Captions of several lines, as with several labels, take their space from the images.
  const overflow = board.scrollHeight - board.clientHeight;
  const reducedHeight = layout.imageHeight - Math.ceil(overflow / Math.ceil(index / columnCount));
  if (reducedHeight >= MIN_IMAGE_HEIGHT) board.style.setProperty("--image-height", `${reducedHeight}px`);
}

/** Shape the tiles like the median image of the first screen. Later screens keep that shape. */
async function adoptAspectRatio(images) {
  if (hasAspectRatio) return;
  await Promise.allSettled(images.map((image) => image.decode()));
  const ratios = images.map((image) => image.naturalWidth / image.naturalHeight).filter(Number.isFinite);
  if (ratios.length === 0) return;
  const medianRatio = ratios.sort((a, b) => a - b)[ratios.length >> 1];
  aspectRatio = Math.min(MAX_ASPECT_RATIO, Math.max(MIN_ASPECT_RATIO, medianRatio));
  hasAspectRatio = true;
  arrangeCards();
}
