// A model's text as Markdown. The server parses it, and sends a tree of harmless elements.

import { post } from "../api.js";
import { h } from "../dom.js";
import { clip } from "../format.js";
import { arrived } from "../remote.js";

const KEPT = 600;
const AT_ONCE = 40;
const PAUSE_MS = 60;
const RETRY_MS = 1000;
const MANY_COLUMNS = 5;

/** By key, the last text that was parsed and its tree. */
const parsed = new Map();
const wanted = new Map();
let asking = false;
let failing = false;

/**
 * All of the text is always on show: what is not yet parsed is there as it was written, with the class `unparsed`.
 * Only a text that `isGrowing` may lag behind by one request, since its source would flicker.
 */
export function markdown(key, text, { isGrowing = false } = {}) {
  const known = parsed.get(key);
  if (known?.text === text) return tree(known);
  wanted.set(key, text);
  parseWanted();
  const start = known?.text.trimEnd();
  if (!known || !text.startsWith(start)) return h("div.text.unparsed", { dir: "auto", class: !failing && "late" }, clip(text));
  if (isGrowing && !failing) return tree(known);
  return tree(known, h("p.unparsed", null, clip(text.slice(start.length))));
}

const tree = (known, rest) => h("div.text.markdown", { dir: "auto" }, known.tree.map(element), rest);

function element(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, children] = node;
  const made = h(tag, attributes, children.map(element));
  if (tag !== "table") return made;
  return h("div.scrolls", { tabindex: 0, class: made.rows[0].cells.length >= MANY_COLUMNS && "many-columns" }, made);
}

/** Goes on until every text is parsed, however often a request fails. */
async function parseWanted() {
  if (asking) return;
  asking = true;
  await null; // The rest of this drawing joins the same request.
  while (wanted.size) {
    const batch = [...wanted].slice(-AT_ONCE);
    const started = performance.now();
    const trees = await post("markdown", { texts: batch.map(([, text]) => clip(text)) }).catch(() => null);
    failing = !trees;
    trees?.forEach((tree, index) => {
      const [key, text] = batch[index];
      parsed.delete(key);
      parsed.set(key, { text, tree });
      if (wanted.get(key) === text) wanted.delete(key);
    });
    for (const key of [...parsed.keys()].slice(0, -KEPT)) parsed.delete(key);
    arrived();
    // A long text takes longer to parse, and is then parsed less often.
    const pause = failing ? RETRY_MS : Math.min(Math.max(PAUSE_MS, performance.now() - started), 1000);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
  asking = false;
}
