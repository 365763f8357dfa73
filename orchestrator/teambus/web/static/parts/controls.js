// What a person can do to a task: cancel it, and decide its approvals.

import { post } from "../api.js";
import { announce, h } from "../dom.js";
import { json } from "../format.js";
import { named, problemLine } from "./pieces.js";

/** Remembers what was asked for until the task's events show it, which with the team down may be much later. */
export class Controls {
  #asked = new Map();
  #redraw;

  constructor(redraw) {
    this.#redraw = redraw;
  }

  cancel(taskId) {
    const key = `cancel ${taskId}`;
    const { label, problem } = this.#asked.get(key) ?? {};
    const onclick = () => this.#ask(key, "Cancelling…", "cancel", { task_id: taskId });
    return [h("button.cancel", { onclick, "aria-disabled": label && "true" }, label ?? "Cancel"), problemLine(problem)];
  }

  approval(id, call, ...context) {
    const key = `decide ${id}`;
    const { label, problem } = this.#asked.get(key) ?? {};
    const decide = (approved, reason) =>
      this.#ask(key, approved ? "Approved." : "Denied.", "decide", { approval_id: id, approved, reason });
    // Enter in the reason's field submits the form, so that must deny.
    const onsubmit = (event) => {
      event.preventDefault();
      decide(false, event.currentTarget.elements.reason.value);
    };
    return h(
      "form.approval",
      { key: id, onsubmit, "aria-label": `Approval of ${call.tool}` },
      h("p", null, h("strong", null, named(call.agent_name)), " asks to run ", h("code", null, call.tool), context),
      h("pre", { tabindex: 0 }, json(call.arguments ?? {})),
      label
        ? h("p.muted", null, label, " The team has yet to take it in.")
        : h(
            "div.choice",
            null,
            h("button.primary", { type: "button", onclick: () => decide(true, "") }, "Approve"),
            h("input", { name: "reason", placeholder: "Reason, if you deny", "aria-label": "Reason for denying" }),
            h("button.danger", null, "Deny"),
          ),
      problemLine(problem),
    );
  }

  async #ask(key, label, path, body) {
    if (this.#asked.get(key)?.label) return;
    this.#asked.set(key, { label });
    announce(label);
    // The button is about to go, and the keyboard's place with it.
    (document.querySelector("main textarea") ?? document.querySelector("main")).focus({ preventScroll: true });
    this.#redraw();
    await post(path, body).catch((problem) => this.#asked.set(key, { problem }));
    this.#redraw();
  }
}
