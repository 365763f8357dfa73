// The cards on which a person decides a call or answers a question.
//
// One gesture decides one call, the one that was read. So a card keeps its place and its size when it is decided, a
// second click or a held key does nothing, and neither does a click on a card that moved under a resting pointer.

import { h } from "../dom.js";
import { clip, date, duration, placed, readable } from "../format.js";
import { now } from "../task.js";
import { moveOn } from "./controls.js";
import { markdown } from "./markdown.js";
import { named, problemLine } from "./pieces.js";

const NAME_KEY = "teambus-name";
const LONGEST_SHOWN = 200_000;
const MOVED = { message: "This call moved under your pointer. Read it, and then click again." };
const TOO_LONG = { message: "These arguments are too long to show. Read them with `teambus approvals --json`." };

/** The id of the card that the mouse was over when it last moved. */
let pointedAt = null;
addEventListener("pointermove", ({ target }) => (pointedAt = target.closest?.(".approval")?.dataset.key));

/** The name that a new box begins with. Another tab may store another, so a decision takes the one that is on screen. */
let lastName = localStorage.getItem(NAME_KEY);

export function nameBox() {
  const oninput = ({ target }) => localStorage.setItem(NAME_KEY, (lastName = target.value));
  return h("input", { name: "by", value: lastName, placeholder: "Your name", "aria-label": "Your name, for the record", maxlength: 256, oninput });
}

/** `wait` has the fields of a row of the server's, and `verdict` once it has ended. `about` follows its first line, in a list that has one name box for all its cards. */
export function waitCard(wait, controls, about) {
  const state = controls.stateOf(wait.id);
  const verdict = wait.verdict ?? state.stored ?? controls.pending.verdicts[wait.id];
  const who = h("strong", null, named(placed(wait.agent_name, wait.path)));
  const { title, body, choice, ...form } = (wait.tool ? approval : question)(wait, controls, verdict, !about);
  return h(
    "form.approval",
    { key: wait.id, class: verdict && "decided", tabindex: -1, ...form },
    h("p", null, who, title, about),
    wait.message && quoted("The user wrote", wait.message),
    wait.tool && wait.said && quoted("The model said", wait.said),
    body,
    wait.warnings?.map(({ message }) => h("p.problem", null, message)),
    h(
      "div.ending",
      null,
      h("div.choice", { inert: Boolean(verdict), "aria-busy": state.busy && "true" }, choice),
      verdict && h("p.verdict", null, h("span", null, inWords(wait, verdict))),
    ),
    !verdict && problemLine(state.problem),
  );
}

function approval(wait, controls, verdict, hasNameBox) {
  const editing = controls.stateOf(`edit ${wait.id}`).editing && !verdict;
  const tooLong = wait.arguments_text.length > LONGEST_SHOWN;

  async function decide(event, approved) {
    if (event.detail > 1) return;
    if (event.pointerType === "mouse" && pointedAt !== wait.id) {
      pointedAt = wait.id;
      return controls.set(wait.id, { problem: MOVED });
    }
    const { form } = event.currentTarget;
    const edited = approved && editing && form.elements.arguments.value;
    const by = (form.elements.by ?? document.querySelector('input[name="by"]')).value.trim() || null;
    const body = { approval_id: wait.id, approved, by };
    if (!approved) body.reason = form.elements.reason.value;
    if (edited !== false && edited !== wait.arguments_text) body.arguments = edited;
    if (await controls.ask(wait.id, "decide", body, approved ? "Approved." : "Denied.")) settle(form);
  }

  const button = (kind, onclick, text, off) =>
    h(`button.${kind}`, { type: "button", onclick, disabled: off, "aria-disabled": controls.stateOf(wait.id).busy && "true" }, text);
  const onkeydown = (event) => {
    if (event.key === "Enter" && event.target.value.trim() && !event.repeat && !event.isComposing) decide(event, false);
  };
  const rows = Math.min(wait.arguments_text.split("\n").length, 30);
  const shown = editing
    ? h("textarea.edit", { name: "arguments", rows, spellcheck: "false", "aria-label": "Arguments, as JSON" }, wait.arguments_text)
    : h("pre.arguments", null, clip(readable(verdict?.arguments_text ?? wait.arguments_text), LONGEST_SHOWN));
  return {
    "aria-label": `Approval of ${wait.tool}`,
    onsubmit: (event) => event.preventDefault(),
    title: [" asks to run ", h("code", null, wait.tool)],
    body: [shown, tooLong && problemLine(TOO_LONG), wait.expires_at && expiry(wait.expires_at, verdict)],
    choice: [
      button("primary", (event) => decide(event, true), "Approve", tooLong),
      button("change", () => controls.set(`edit ${wait.id}`, { editing: !editing }), editing ? "Undo" : "Edit", tooLong),
      h("input", { name: "reason", placeholder: "Reason, if you deny", "aria-label": "Reason for denying", onkeydown }),
      button("danger", (event) => decide(event, false), "Deny"),
      hasNameBox && nameBox(),
    ],
  };
}

function question(wait, controls) {
  async function onsubmit(event) {
    event.preventDefault();
    const form = event.currentTarget;
    const body = { question_id: wait.id, text: form.elements.answer.value };
    if (await controls.ask(wait.id, "answer", body, "Answered.")) settle(form);
  }

  return {
    "aria-label": `Question from ${wait.agent_name}`,
    onsubmit,
    title: " asks",
    body: markdown(`question ${wait.id}`, wait.text),
    choice: [
      h("input", { name: "answer", required: true, autocomplete: "off", placeholder: "Your answer", "aria-label": "Your answer" }),
      h("button.primary", null, "Answer"),
    ],
  };
}

/** Among many cards the keyboard stays on this one, so that the next key press cannot decide another. */
function settle(form) {
  if (form.closest(".thread")) moveOn();
  else form.focus({ preventScroll: true });
}

function quoted(title, text) {
  return h("blockquote", null, h("p.author", null, title), h("p.quote", { dir: "auto", tabindex: 0 }, clip(text, 2100)));
}

function expiry(at, verdict) {
  const left = at > now() ? `Expires in ${duration(Math.ceil(at - now()))}.` : "Its time has run out.";
  return h("p.muted.cut", { title: date(at) }, verdict ? `It had until ${date(at)}.` : left);
}

function inWords(wait, { approved, reason, expired, withdrawn, by, answer, arguments_text }) {
  if (withdrawn) return "No longer needed: its task has ended or moved on.";
  if (expired) return "Expired, so it was not run.";
  if (!wait.tool) return ["Answered: ", named(clip(answer ?? "", 2000))];
  const decided = [approved ? "Approved" : "Denied", by && [" by ", named(by)], arguments_text && ", as changed above"];
  return [decided, reason ? [": ", named(reason)] : "."];
}

/** A wait among a task's events, as the server would give its row. */
export function rowOf(event, task) {
  const { approval_id, question_id, content, until, end } = event;
  const expired = Boolean(end && until && !end.approved && end.at >= until && !end.by);
  const withdrawn = end ? end.type === "question_withdrawn" || end.withdrawn : Boolean(task.result);
  const verdict = end || withdrawn ? { ...end, answer: end?.content, expired, withdrawn } : null;
  return { ...event, id: approval_id ?? question_id, text: content, expires_at: until, verdict };
}
