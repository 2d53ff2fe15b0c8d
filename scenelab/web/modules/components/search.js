// Match typed queries against class names and paths.

/** Fold letter case and accents, and treat `_`, `-` and white space alike. */
export function normalizeSearchText(text) {
  return text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]/g, "").replace(/[\s_-]+/g, " ").trim();
}

/** Return a predicate that is true for a text that contains every word of `query`, in any order. */
export function createMatcher(query) {
  // Splitting first keeps `img_1` one word, which `img_21` doesn't match.
  const words = query.replaceAll("\\", "/").split(/\s+/).map(normalizeSearchText);
  return (text) => {
    const normalizedText = normalizeSearchText(text);
    return words.every((word) => normalizedText.includes(word));
  };
}

/** Return the name that equals `query` after normalization, preferring an identical one. */
export function findExactName(names, query) {
  if (names.includes(query)) return query;
  const normalizedQuery = normalizeSearchText(query);
  return names.find((name) => normalizeSearchText(name) === normalizedQuery);
}

/** Return the names that match `query`: an exact match first, then prefix matches, then the rest. */
export function filterNames(names, query) {
  const normalizedQuery = normalizeSearchText(query);
  const exactName = findExactName(names, query);
  const getRank = (name) => {
    if (name === exactName) return 0;
    return normalizeSearchText(name).startsWith(normalizedQuery) ? 1 : 2;
  };
  return names.filter(createMatcher(query)).sort((a, b) => getRank(a) - getRank(b));
}
