// Search by a description, by an image on the screen, or by a chosen, dropped or pasted file.

import { findElement } from "scenelab/components/dom.js";
import { FIRST_VIEW, loadScreen } from "scenelab/label/screens.js";
import { getFocusedCard, store, subscribe } from "scenelab/label/store.js";

const form = findElement("#search"); // The review page has none.
const textInput = form && findElement("[type=search]", form);

if (form) listenForQueries();

export function focusSearch() {
  textInput?.focus();
  textInput?.select();
}

export function searchSimilar() {
  const card = getFocusedCard();
  if (form && card) loadScreen({ view: "search", path: card.path });
}

function listenForQueries() {
  const fileInput = findElement("[type=file]", form);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const text = textInput.value.trim();
    textInput.blur();
    loadScreen(text ? { view: "search", text } : { view: FIRST_VIEW });
  });
  findElement("#choose-file").addEventListener("click", () => fileInput.click());
  fileInput.addEventListener("change", () => {
    searchByFile(fileInput.files[0]);
    fileInput.value = "";
  });
  addEventListener("paste", (event) => searchByFile(event.clipboardData.files[0]));
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => {
    event.preventDefault();
    searchByFile(event.dataTransfer.files[0]);
  });
  subscribe("screen", () => {
    if (document.activeElement !== textInput) textInput.value = store.screen.request.text ?? "";
  });
}

function searchByFile(file) {
  if (file) loadScreen({ view: "search", file });
}
