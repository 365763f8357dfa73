// The box in which a person writes. Its draft outlasts a reload.

import { h, patch } from "../dom.js";
import { keep } from "../outbox.js";
import { label } from "./files.js";
import { problemLine } from "./pieces.js";

const MOST_FILES = 20;
const MOST_BYTES = 20 * 1024 * 1024;

export function composer(team, session, submit) {
  const draftKey = `teambus-draft ${JSON.stringify([team, session])}`;
  const field = h("textarea", {
    rows: 1,
    placeholder: `Message ${team}`,
    "aria-label": "Message",
    dir: "auto",
    onkeydown: (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && onsubmit(event),
    oninput: () => keep(draftKey, field.value),
    onpaste: (event) => event.clipboardData.getData("text") || attach(event.clipboardData.files),
  });
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => attach(picker.files) });
  const above = h("div");
  let chosen = [];
  field.value = sessionStorage.getItem(draftKey) ?? "";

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
    sessionStorage.removeItem(draftKey);
    choose([]);
  }

  const browse = h("button", { type: "button", onclick: () => picker.click() }, "Attach");
  return h(
    "form.composer",
    { onsubmit },
    above,
    h("div.box", null, field, browse, h("button.primary", null, "Send"), picker),
    h("p.hint", null, "Enter sends. Shift+Enter starts a new line."),
  );
}
