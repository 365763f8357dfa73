// Messages that are not known to be stored. Each keeps its id, so that to send it again makes no second task.
//
// They outlast a view and a reload. A message's files are too large to keep over a reload.

import { newId } from "./address.js";
import { post } from "./api.js";
import { keep } from "./drafts.js";

const KEY = "teambus-outbox";
const changes = new EventTarget();
const cutShort = { message: "The page was reloaded before the server had confirmed this." };
let messages = JSON.parse(sessionStorage.getItem(KEY) ?? "[]").map((each) => ({ ...each, problem: cutShort }));
let sending = Promise.resolve();

export const unsent = (team, session) => messages.filter((each) => each.team === team && each.session === session);

/** `listener` gets the message, if the change is that it was stored. */
export function onOutbox(signal, listener) {
  changes.addEventListener("change", ({ detail }) => listener(detail), { signal });
}

export function write(team, session, text, files) {
  const attachments = files.map(({ name, type, size }) => ({ name, media_type: type, size }));
  const message = { id: newId(), team, session, text, attachments, files };
  messages.push(message);
  send(message);
}

export const canSend = (message) => message.attachments.length === (message.files?.length ?? 0);

/** One at a time, so that the session gets them in the order written. */
export function send(message) {
  message.problem = null;
  changed();
  sending = sending.then(async () => {
    if (!messages.includes(message)) return;
    try {
      const { id, team, session, text, files = [] } = message;
      const attachments = await Promise.all(files.map(encoded));
      await post("tasks", { team, session_id: session, task_id: id, message: text, attachments });
      drop(message, true);
    } catch (problem) {
      message.problem = problem;
      changed();
    }
  });
}

export function drop(message, isStored = false) {
  messages = messages.filter((each) => each !== message);
  changed(isStored ? message : null);
}

function changed(stored) {
  keep(KEY, JSON.stringify(messages.map(({ files, problem, ...rest }) => rest)));
  changes.dispatchEvent(new CustomEvent("change", { detail: stored }));
}

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    const about = { name: file.name, media_type: file.type || "application/octet-stream" };
    reader.onload = () => resolve({ ...about, data: reader.result.split(",")[1] ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Attach it again.`));
    reader.readAsDataURL(file);
  });
}
