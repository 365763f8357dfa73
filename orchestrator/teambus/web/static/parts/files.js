// Attachments: pictures are shown, and any file can be saved.

import { download } from "../api.js";
import { h } from "../dom.js";
import { bytes } from "../format.js";
import { Remote } from "../remote.js";
import { named, problemLine } from "./pieces.js";

/** No SVG, which can hold a script. */
const PICTURES = new Set(["image/png", "image/jpeg", "image/gif", "image/webp"]);

const addresses = new Remote(
  async (params, type) => {
    const data = await download(params.id ? "task/attachment" : "session/attachment", params);
    return URL.createObjectURL(new Blob([data], { type }));
  },
  200,
  (address) => URL.revokeObjectURL(address),
);

/**
 * `source` names the task, and for a tool's files the call; or a session, and the number of the `first` among the files
 * of its past. Its `at` tells them from those of an erased namesake. Without a source, files can only be listed.
 */
export function files(list, source) {
  if (!list?.length) return null;
  const items = list.map((file, index) => h("li", null, source ? stored(file, { ...source, index: (source.first ?? 0) + index }) : label(file)));
  return h("ul.files", null, items);
}

export const label = (file) => [named(file.name ?? file.media_type), " ", h("small", null, bytes(file.size))];

function stored(file, params) {
  const isPicture = PICTURES.has(file.media_type);
  const request = [params, isPicture ? file.media_type : "application/octet-stream"];
  const { value, problem } = addresses.peek(...request);
  if (isPicture && !problem) addresses.ask(...request);

  async function save() {
    await addresses.ask(...request);
    const href = addresses.peek(...request).value;
    if (href) h("a", { href, download: file.name ?? "attachment" }).click();
  }

  const picture = isPicture && h("span.picture", null, value && h("img", { src: value, alt: "" }));
  return [h("button", { type: "button", title: "Save", onclick: save }, picture, h("span", null, label(file))), problemLine(problem)];
}
