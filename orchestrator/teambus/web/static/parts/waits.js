// The cards on which a person decides a call, answers a question or sends a signal.
//
// One gesture decides one call, the one that was read. So a card keeps its place and its size when it is decided, a
// second click or a held key does nothing, and neither does a click on a card that moved under a resting pointer.

import { h } from "../dom.js";
import { draft, dropDraft, keepDraft, keeping } from "../drafts.js";
import { clip, date, duration, placed, readable } from "../format.js";
import { now } from "../task.js";
import { moveOn } from "./controls.js";
import { markdown } from "./markdown.js";
import { named, problemLine } from "./pieces.js";

const NAME_KEY = "teambus-name";
const LONGEST_SHOWN = 200_000;
const MOVED = { message: "This call moved under your pointer. Read it, and then click again." };
const TOO_LONG = { message: "These arguments are too long to show. Read them with `teambus approvals --json`." };
const FORMS = { approval, question, signal };

/** The id of the card that the mouse was over when it last moved. */
let pointedAt = null;
addEventListener("pointermove", ({ target }) => (pointedAt = target.closest?.(".approval")?.dataset.key));

/** The name that a new box begins with. Another tab may store another, so a decision takes the one that is on screen. */
let lastName = localStorage.getItem(NAME_KEY);

export function nameBox() {
  const oninput = ({ target }) => localStorage.setItem(NAME_KEY, (lastName = target.value));
  return h("input", { name: "by", value: lastName, placeholder: "Your name", "aria-label": "Your name, for the record", maxlength: 256, oninput });
}

export const hasCard = (wait) => wait.kind === "approval" || wait.kind === "question";

/** Each answer that the team refuses makes the question new, so what was known of the last try no longer counts. */
const tryKey = (wait) => `${wait.id} ${wait.began_at} ${wait.refusals ?? 0}`;

/** How the wait ended or, until a coordinator has taken that, what is stored for it. */
export function verdictOf(wait, controls) {
  const { verdicts, signals } = controls.pending;
  const isSent = wait.kind === "signal" && signals.some(([task, name]) => task === wait.task_id && name === wait.step);
  return wait.verdict ?? controls.stateOf(tryKey(wait)).stored ?? (isSent ? {} : verdicts[wait.id]);
}

/** What was typed on a card is kept until its wait is over or erased, since the team may yet refuse an answer. */
export function dropDraftsOf(wait) {
  for (const field of ["reason", "arguments", "answer", "value"]) dropDraft([wait.id, field]);
}

/** `about` follows the card's first line, in a list that has one name box for all its cards. */
export function waitCard(wait, controls, about) {
  const state = controls.stateOf(tryKey(wait));
  const verdict = verdictOf(wait, controls);
  if (wait.ended_at) dropDraftsOf(wait);
  const who = h("strong", null, named(placed(wait.agent_name, wait.path)));
  const { title, body, choice, ...form } = FORMS[wait.kind](wait, controls, verdict, !about);
  const refusal = wait.refusal && { message: `Your answer was not taken. ${wait.refusal}` };
  return h(
    "form.approval",
    { key: wait.id, class: verdict && "decided", tabindex: -1, ...form },
    h("p", null, who, title, about),
    wait.message && quoted("The user wrote", wait.message),
    wait.corrections?.map((text) => quoted("The user then wrote", text)),
    body,
    wait.warnings?.map(({ message }) => h("p.problem", null, message)),
    h(
      "div.ending",
      null,
      h("div.choice", { inert: Boolean(verdict), "aria-busy": state.busy && "true" }, choice),
      verdict && h("p.verdict", null, h("span", null, inWords(wait, verdict))),
    ),
    !verdict && problemLine(state.problem ?? refusal),
  );
}

function approval(wait, controls, verdict, hasNameBox) {
  const [reasonKey, editKey] = [[wait.id, "reason"], [wait.id, "arguments"]];
  const editing = draft(editKey) !== null && !verdict;
  const tooLong = wait.arguments_text.length > LONGEST_SHOWN;

  async function decide(event, approved) {
    if (event.detail > 1) return;
    if (event.pointerType === "mouse" && pointedAt !== wait.id) {
      pointedAt = wait.id;
      return controls.set(tryKey(wait), { problem: MOVED });
    }
    const { form } = event.currentTarget;
    const by = (form.elements.by ?? document.querySelector('input[name="by"]')).value.trim() || null;
    const body = { approval_id: wait.id, approved, by, reason: form.elements.reason.value };
    const edited = form.elements.arguments?.value ?? wait.arguments_text;
    if (approved && edited !== wait.arguments_text) body.arguments = edited;
    if (await controls.ask(tryKey(wait), "decide", body, approved ? "Approved." : "Denied.")) settle(form);
  }

  function toggleEditing() {
    if (editing) dropDraft(editKey);
    else keepDraft(editKey, wait.arguments_text);
    controls.changed();
  }

  const isBusy = controls.stateOf(tryKey(wait)).busy;
  const button = (kind, onclick, text, off) =>
    h(`button.${kind}`, { type: "button", onclick, disabled: off, "aria-disabled": isBusy && "true" }, text);
  const shown = (text, key) => h("pre.arguments", { key }, clip(readable(text), LONGEST_SHOWN));
  const editor = () => {
    const rows = Math.min(wait.arguments_text.split("\n").length, 30);
    const { oninput } = keeping(editKey);
    return h("textarea.edit", { name: "arguments", rows, spellcheck: "false", "aria-label": "Arguments, as JSON", oninput }, draft(editKey));
  };
  const changed = editing ? editor() : verdict?.arguments_text && shown(verdict.arguments_text, "changed");
  return {
    "aria-label": `Approval of ${wait.tool}`,
    onsubmit: (event) => event.preventDefault(),
    title: [" asks to run ", h("code", null, wait.tool)],
    body: [
      wait.said && quoted("The model said", wait.said),
      changed && h("p.author", { key: "asked" }, "Asked for"),
      shown(wait.arguments_text, "asked"),
      changed && [h("p.author", { key: "changed" }, editing ? "Run it with" : "Changed to"), changed],
      tooLong && problemLine(TOO_LONG),
      wait.until && expiry(wait.until, verdict),
    ],
    choice: [
      h(
        "div.fields",
        null,
        h("input", { name: "reason", placeholder: "Reason (optional)", "aria-label": "Reason", autocomplete: "off", ...keeping(reasonKey) }),
        hasNameBox && nameBox(),
      ),
      button("primary", (event) => decide(event, true), "Approve", tooLong),
      button("change", toggleEditing, editing ? "Undo" : "Edit", tooLong),
      button("danger", (event) => decide(event, false), "Deny"),
    ],
  };
}

function question(wait, controls) {
  const answerKey = [wait.id, "answer"];

  async function onsubmit(event) {
    event.preventDefault();
    const form = event.currentTarget;
    const body = { question_id: wait.id, text: form.elements.answer.value };
    if (await controls.ask(tryKey(wait), "answer", body, "Answered.")) settle(form);
  }

  const text = wait.said && !wait.said.includes(wait.text) ? `${wait.said}\n\n${wait.text}` : wait.said || wait.text;
  const field = { name: "answer", required: true, autocomplete: "off", placeholder: "Your answer", "aria-label": "Your answer" };
  return {
    "aria-label": `Question from ${wait.agent_name}`,
    onsubmit,
    title: [" asks", wait.step && [", in the step ", h("code", null, wait.step)]],
    body: markdown(`question ${wait.id}`, text),
    choice: [h("input", { ...field, ...keeping(answerKey) }), h("button.primary", null, "Answer")],
  };
}

/** `wait.task_id` is the task to send it to. */
function signal(wait, controls) {
  const valueKey = [wait.id, "value"];

  async function onsubmit(event) {
    event.preventDefault();
    const form = event.currentTarget;
    const body = { task_id: wait.task_id, name: wait.step, value: form.elements.json.value, wait_id: wait.id };
    if (await controls.ask(tryKey(wait), "signal", body, "Sent.")) moveOn(); // The card is about to go.
  }

  const field = { name: "json", autocomplete: "off", placeholder: "JSON value, if any", "aria-label": "The signal's value, as JSON" };
  return {
    "aria-label": `Signal ${wait.step}`,
    onsubmit,
    title: [" waits for the signal ", h("code", null, wait.step)],
    choice: [h("input", { ...field, ...keeping(valueKey) }), h("button", null, "Send signal")],
  };
}

/** Among many cards the keyboard stays on this one, so that the next key press cannot decide another. */
function settle(form) {
  if (form.closest(".thread")) moveOn();
  else form.focus({ preventScroll: true });
}

function quoted(title, text) {
  return h("blockquote", { key: title }, h("p.author", null, title), h("p.quote", { dir: "auto", tabindex: 0 }, clip(text, 2100)));
}

function expiry(at, verdict) {
  const left = at > now() ? `Expires in ${duration(Math.ceil(at - now()))}.` : "Its time has run out.";
  return h("p.muted.cut", { title: date(at) }, verdict ? `It had until ${date(at)}.` : left);
}

function inWords(wait, { approved, reason, expired, withdrawn, by, answer, arguments_text }) {
  if (withdrawn) return "No longer needed: its task has ended or moved on.";
  if (expired) return "Expired, so it was not run.";
  if (wait.kind === "signal") return "Sent.";
  if (wait.kind === "question") return ["Answered: ", named(clip(answer ?? "", 2000))];
  const decided = [approved ? "Approved" : "Denied", by && [" by ", named(by)], arguments_text && ", as changed above"];
  return [decided, reason ? [": ", named(reason)] : "."];
}
