// The box in which a person writes. A message that could not be sent comes back to it.

import { newId } from "../address.js";
import { h, patch } from "../dom.js";
import { problemLine } from "./pieces.js";

/** `submit(taskId, message)` rejects if the task may not have been stored. */
export function composer(team, submit) {
  const field = h("textarea", {
    rows: 1,
    placeholder: `Message ${team}`,
    "aria-label": "Message",
    onkeydown,
    dir: "auto",
  });
  const complaint = h("div");
  let [attempt, sending] = [null, Promise.resolve()];

  function onkeydown(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) onsubmit(event);
  }

  function onsubmit(event) {
    event.preventDefault();
    const message = field.value;
    if (!message.trim()) return;
    // The same text after a failure keeps its id, since the first attempt may have got through.
    const id = attempt?.message === message ? attempt.id : newId();
    [attempt, field.value] = [null, ""];
    field.focus();
    patch(complaint);
    // One at a time, so that the session gets them in the order written.
    sending = sending
      .then(() => submit(id, message))
      .catch((problem) => {
        attempt = { id, message };
        field.value = [message, field.value].filter(Boolean).join("\n");
        patch(complaint, problemLine(problem));
      });
  }

  return h(
    "form.composer",
    { onsubmit },
    complaint,
    h("div.box", null, field, h("button.primary", null, "Send")),
    h("p.hint", null, "Enter sends. Shift+Enter starts a new line."),
  );
}
