// Format numbers for display.

export function formatPercent(fraction) {
  return `${(100 * fraction).toFixed(1)}%`;
}

export function formatWholePercent(fraction) {
  return `${Math.round(100 * fraction)}%`;
}

export function formatInteger(value) {
  return value.toLocaleString("en");
}

/** Format a count with its noun: "1 image", "1,200 images". */
export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}
