// A model's text as Markdown. The server parses it, and sends a tree of harmless elements.

import { post } from "../api.js";
import { h } from "../dom.js";
import { clip } from "../format.js";
import { arrived } from "../remote.js";

const KEPT = 600;
const AT_ONCE = 40;
const PAUSE_MS = 60;
const RETRY_MS = 2000;

/** By key, the last text that was parsed and its tree. While a text grows, its earlier tree stays on show. */
const parsed = new Map();
const wanted = new Map();
let [asking, failing] = [false, false];

export const isParsed = (key, text) => parsed.get(key)?.text === text;

export function markdown(key, text) {
  if (!isParsed(key, text)) {
    wanted.set(key, text);
    parseWanted();
  }
  const known = parsed.get(key);
  if (known && (failing ? known.text === text : text.startsWith(known.text.trimEnd())))
    return h("div.text.markdown", { dir: "auto" }, known.tree.map(element));
  return h("div.text", { dir: "auto", class: !failing && "unparsed" }, clip(text));
}

function element(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, children] = node;
  const made = h(tag, attributes, children.map(element));
  return tag === "table" ? h("div.scrolls", { tabindex: 0 }, made) : made;
}

async function parseWanted() {
  if (asking) return;
  asking = true;
  await null; // The rest of this drawing joins the same request.
  while (wanted.size) {
    const [batch, started] = [[...wanted].slice(-AT_ONCE), performance.now()];
    for (const [key] of batch) wanted.delete(key);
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
