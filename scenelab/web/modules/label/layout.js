// Choose the board's columns so that the images are as large as they can be without scrolling.
// Enter then confirms only what is visible.

const TILE_PADDING = 10; // The width of a tile beyond its image. All lengths are in CSS pixels.
const TILE_CHROME_HEIGHT = 62; // Its group title, one line of caption, and the gap between rows.
export const MIN_IMAGE_HEIGHT = 64;
const MAX_IMAGE_WIDTH = 384;
const SCROLLING_TILE_WIDTH = 160;

/**
 * Return the `columnCount` and `imageHeight` for `cardCount` images of `aspectRatio` (width / height).
 * @param {{width: number, height: number}} area Its height is Infinity if it scrolls.
 */
export function computeLayout(cardCount, aspectRatio, { width, height }) {
  const getNaturalHeight = (columnCount) => (width / columnCount - TILE_PADDING) / aspectRatio;
  const scrollingColumnCount = Math.max(2, Math.floor(width / SCROLLING_TILE_WIDTH));
  let best = { columnCount: scrollingColumnCount, imageHeight: 0 };
  if (height < Infinity) {
    const minColumnCount = Math.ceil(width / MAX_IMAGE_WIDTH);
    for (let columnCount = minColumnCount; columnCount <= Math.max(minColumnCount, cardCount); columnCount += 1) {
      const availableHeight = height / Math.ceil(cardCount / columnCount) - TILE_CHROME_HEIGHT;
      const imageHeight = Math.floor(Math.min(availableHeight, getNaturalHeight(columnCount)));
      if (imageHeight > best.imageHeight) best = { columnCount, imageHeight };
    }
  }
  if (best.imageHeight >= MIN_IMAGE_HEIGHT) return best;
  return { columnCount: scrollingColumnCount, imageHeight: Math.floor(getNaturalHeight(scrollingColumnCount)) };
}
