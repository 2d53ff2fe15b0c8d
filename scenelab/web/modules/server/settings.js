// What scenelab/server/page.py embeds in the page: the model's description and the server's limits.

import { findElement } from "scenelab/components/dom.js";

export const settings = JSON.parse(findElement("#settings").textContent);
