// The labelling page: bind keys and buttons to commands, and load the first screen.

import { openDialog } from "scenelab/components/dialog.js";
import { findElement, findElements } from "scenelab/components/dom.js";
import { findCardInAdjacentRow, focusBoard } from "scenelab/label/board.js";
import { chooseClass, editClasses } from "scenelab/label/class_dialogs.js";
import {
  acceptAlternative, assignClass, assignNoClass, clearAnnotation, confirmScreen, toggleSkipped,
} from "scenelab/label/decisions.js";
import { undoEdit } from "scenelab/label/edits.js";
import { hideAlert } from "scenelab/label/messages.js";
import { CLASS_KEYS } from "scenelab/label/palette.js";
import { startProgressPanel } from "scenelab/label/progress.js";
import { FIRST_VIEW, loadPreviousPage, loadScreen, pollWorkspace } from "scenelab/label/screens.js";
import { focusSearch, searchSimilar } from "scenelab/label/search.js";
import { getClassNames, getFocusedCard, selectCard, selectCards, store } from "scenelab/label/store.js";
import { toggleViewer, viewer } from "scenelab/label/viewer.js";
import { loadNextView } from "scenelab/label/views.js";

// These act on the cards, so they are ignored while the screen is being replaced.
const BOARD_COMMANDS = {
  acceptAlternative,
  assignClass,
  assignNoClass,
  chooseClass,
  clearAnnotation,
  confirmScreen,
  loadNextView,
  loadPreviousPage,
  searchSimilar,
  toggleSkipped,
  toggleViewer,
  focusPrevious: (options) => selectCard(store.focusIndex - 1, options),
  focusNext: (options) => selectCard(store.focusIndex + 1, options),
  focusAbove: (options) => selectCard(findCardInAdjacentRow(-1), options),
  focusBelow: (options) => selectCard(findCardInAdjacentRow(1), options),
  focusFirst: (options) => selectCard(0, options),
  focusLast: (options) => selectCard(store.cards.length - 1, options),
  selectGroup: () => selectCards(store.screen.groups.find(({ cards }) => cards.includes(getFocusedCard()))?.cards ?? []),
  selectAll: () => selectCards(store.cards),
};
const PAGE_COMMANDS = {
  editClasses,
  focusSearch,
  undoEdit,
  loadView: (view) => loadScreen({ view }),
  loadFirstView() {
    hideAlert();
    if (store.screen.request.view === FIRST_VIEW) selectCard(store.focusIndex);
    else loadScreen({ view: FIRST_VIEW });
  },
  showHelp: () => openDialog(findElement("#help")),
};
const MOVEMENT_BY_KEY = {
  ArrowLeft: "focusPrevious",
  ArrowRight: "focusNext",
  ArrowUp: "focusAbove",
  ArrowDown: "focusBelow",
  Home: "focusFirst",
  End: "focusLast",
};
const COMMAND_BY_KEY = {
  enter: "confirmScreen",
  escape: "loadFirstView",
  backspace: "clearAnnotation",
  delete: "clearAnnotation",
  " ": "toggleViewer",
  "/": "focusSearch",
  "?": "showHelp",
  a: "selectGroup",
  c: "chooseClass",
  e: "editClasses",
  f: "searchSimilar",
  n: "assignNoClass",
  s: "acceptAlternative",
  v: "loadNextView",
  x: "toggleSkipped",
  z: "undoEdit",
};
const COMMAND_BY_CONTROL_KEY = { a: "selectAll", z: "undoEdit" };

function runCommand(name, argument) {
  if (name in PAGE_COMMANDS) PAGE_COMMANDS[name](argument);
  else if (!store.isLoading) BOARD_COMMANDS[name](argument);
}

/** Return the `[name, argument]` of the command that a key event stands for, or `[]`. */
function findCommand(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) return event.shiftKey ? [] : [COMMAND_BY_CONTROL_KEY[key]];
  if (event.key in MOVEMENT_BY_KEY) return [MOVEMENT_BY_KEY[event.key], { isRange: event.shiftKey }];
  if (["enter", " "].includes(key) && event.target.matches("button, a")) return [];
  if (viewer.open && ["enter", "escape"].includes(key)) return ["toggleViewer"];
  if (key in COMMAND_BY_KEY) return [COMMAND_BY_KEY[key]];
  // On an AZERTY keyboard, the digit keys give other characters without Shift.
  const digit = CLASS_KEYS.includes(key) ? key : event.code.replace("Digit", "");
  const className = getClassNames()[CLASS_KEYS.indexOf(digit)];
  return className === undefined ? [] : ["assignClass", className];
}

addEventListener("keydown", (event) => {
  if (event.altKey || event.isComposing || findElement("dialog[open]:not(#viewer)")) return;
  if (event.target.matches("input, select, textarea")) {
    if (event.key === "Escape") focusBoard();
    return;
  }
  const [name, argument] = findCommand(event);
  if (!name) return;
  event.preventDefault();
  // A held key would label images that nobody has looked at.
  if (!event.repeat || event.key in MOVEMENT_BY_KEY) runCommand(name, argument);
});

addEventListener("click", ({ target }) => {
  if (target.closest("[data-close]")) target.closest("dialog").close();
  const button = target.closest("[data-command]");
  if (!button) return;
  // Enter then confirms the screen, instead of repeating this command.
  if (viewer.open) findElement("h2", viewer).focus();
  else focusBoard();
  runCommand(button.dataset.command, button.dataset.argument);
});

for (const dialog of findElements("dialog")) {
  dialog.addEventListener("close", () => {
    if (!findElement("dialog[open]") && document.activeElement.type !== "search") focusBoard();
  });
}

startProgressPanel();
await loadScreen({ view: FIRST_VIEW });
if (store.screen.request.view && getClassNames().length === 0) editClasses();
pollWorkspace();
