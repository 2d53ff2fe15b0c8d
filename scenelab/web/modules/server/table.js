// Format results as the table that `scenelab predict --csv` prints.

import { formatCsv } from "scenelab/corrections/csv.js";
import { settings } from "scenelab/server/settings.js";

/** Return the CSV text for `entries`, each of which has a `record`. */
export function formatResultTable(entries) {
  const rows = entries.map(({ path, record }) => [
    path,
    record.label,
    record.confidence.toFixed(3),
    record.decision,
    ...(record.probabilities ? settings.classes.map((label) => record.probabilities[label].toFixed(3)) : []),
  ]);
  return formatCsv([settings.columns, ...rows]);
}
