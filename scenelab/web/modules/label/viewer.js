// The dialog that shows the focused image at full size. The labelling keys work in it too.

import { openDialog } from "scenelab/components/dialog.js";
import { findElement, setChildren } from "scenelab/components/dom.js";
import { renderImageWithFallback, renderPath } from "scenelab/components/image_grid.js";
import { getImageUrl } from "scenelab/label/api.js";
import { renderCaption } from "scenelab/label/captions.js";
import { getFocusedCard, store, subscribe } from "scenelab/label/store.js";

export const viewer = findElement("#viewer");

let renderedCard;

subscribe("selection cards", () => {
  if (viewer.open) renderViewer();
});

export function toggleViewer() {
  if (viewer.open) {
    viewer.close();
  } else if (getFocusedCard()) {
    renderViewer();
    openDialog(viewer);
  }
}

function renderViewer() {
  const card = getFocusedCard();
  if (!card) {
    viewer.close();
    return;
  }
  if (card !== renderedCard) {
    const paths = [card.path, card.duplicate_path].filter(Boolean);
    setChildren(findElement(".images", viewer), paths.map((path) =>
      renderImageWithFallback([getImageUrl(path, "large")], { alt: path, loading: "eager" })));
    renderedCard = card;
  }
  setChildren(findElement("h2", viewer), `${store.focusIndex + 1} of ${store.cards.length}`, renderPath(card.path));
  setChildren(findElement(".caption", viewer), renderCaption(card));
}
