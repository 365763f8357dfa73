// The box in which a person writes. Its text outlasts a reload, and its files a visit to another view.

import { h, patch } from "../dom.js";
import { draft, draftFiles, dropDraft, keepDraft, keepFiles } from "../drafts.js";
import { label } from "./files.js";
import { problemLine } from "./pieces.js";

const MOST_FILES = 20;
const MOST_BYTES = 20 * 1024 * 1024;

export function composer(team, session, submit) {
  const draftKey = [team, session];
  const field = h("textarea", {
    rows: 1,
    placeholder: `Message ${team}`,
    "aria-label": "Message",
    dir: "auto",
    onkeydown: (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && onsubmit(event),
    oninput: () => keepDraft(draftKey, field.value),
    onpaste: (event) => event.clipboardData.getData("text") || attach(event.clipboardData.files),
  });
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => attach(picker.files) });
  const above = h("div");
  let chosen = [];
  const kept = draftFiles(draftKey);
  field.value = draft(draftKey) ?? "";
  choose(kept.files, kept.lost.length > 0 && { message: `The reload let go of ${kept.lost.join(", ")}. Attach again what you need.` });

  function attach(added) {
    const all = [...chosen, ...added];
    const fits = all.length <= MOST_FILES && all.reduce((sum, file) => sum + file.size, 0) <= MOST_BYTES;
    const empty = all.find((file) => file.size === 0);
    picker.value = "";
    if (empty) choose(chosen, { message: `${empty.name} is empty, so nothing was added. Check that it was saved whole.` });
    else if (fits) choose(all);
    else choose(chosen, { message: "A message may have 20 files, of 20 MiB together. Those were not added." });
  }

  function choose(files, problem) {
    chosen = files;
    keepFiles(draftKey, files);
    const chip = (file) => {
      const onclick = () => choose(chosen.filter((other) => other !== file));
      return h("li", null, h("button", { type: "button", onclick, "aria-label": `Remove ${file.name}` }, label(file), " ✕"));
    };
    patch(above, problemLine(problem), chosen.length > 0 && h("ul.files", null, chosen.map(chip)));
    field.focus();
  }

  function onsubmit(event) {
    event.preventDefault();
    if (!field.value.trim() && !chosen.length) return;
    submit(field.value, chosen);
    field.value = "";
    dropDraft(draftKey);
    choose([]);
  }

  const browse = h("button", { type: "button", onclick: () => picker.click() }, "Attach");
  const element = h(
    "form.composer",
    { onsubmit },
    above,
    h("div.box", null, field, browse, h("button.primary", null, "Send"), picker),
    h("p.hint", null, "Enter sends. Shift+Enter starts a new line."),
  );
  const prompt = (text) => field.placeholder === text || field.setAttribute("placeholder", text);
  return { element, prompt, focus: () => field.focus() };
}
