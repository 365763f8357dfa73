// A session as a chat, beside the team's graph and the current task's timeline.

import { href, moveTo, newId } from "../address.js";
import { follow, get, poll } from "../api.js";
import { Conversation } from "../conversation.js";
import { announce, drawing, h, patch } from "../dom.js";
import { drop, onOutbox, unsent, write } from "../outbox.js";
import { onOverview, overview, teamNamed } from "../overview.js";
import { composer } from "../parts/composer.js";
import { Controls } from "../parts/controls.js";
import { exchange, unsentExchange, versionOf } from "../parts/exchange.js";
import { Graph } from "../parts/graph.js";
import { reply, request } from "../parts/outcome.js";
import { card, heading, loading, named, noSuchTeam, notice, withCode } from "../parts/pieces.js";
import { Scrolling } from "../parts/scrolling.js";
import { timeline } from "../parts/timeline.js";
import { onArrival } from "../remote.js";
import { now, Task } from "../task.js";

const ENTRIES_AT_ONCE = 30;

export function chatView(root, { team = "", session: given }, signal) {
  const session = given ?? newId();
  moveTo("chat", { team, session });
  const conversation = new Conversation();
  const thread = h("div.thread", { tabindex: 0, role: "region", "aria-label": "Conversation" });
  const [picture, lanes, form] = [card("Live graph"), h("div"), composer(team, session, submit)];
  const [graph, scrolling] = [new Graph(picture, team, signal), new Scrolling(thread, signal)];
  let [past, limit, open, problem] = [[], ENTRIES_AT_ONCE, given === undefined, null];

  const redraw = drawing(signal, () => {
    for (const about of controls.pending.tasks) conversation.stored(team, about);
    for (const message of unsent(team, session)) if (conversation.has(message.id)) drop(message);
    const { current } = conversation;
    patch(thread, body());
    patch(lanes, current ? timeline(current) : h("p.muted", null, "The work on your message will show here."));
    scrolling.settle();
  });
  const controls = new Controls(redraw);

  function body() {
    const [entries, waiting] = [[...past, ...conversation.entries], unsent(team, session)];
    if (problem) return notice("This session cannot be shown", withCode(problem.message));
    if (!entries.length && !waiting.length) {
      if (overview.teams && !teamNamed(team)) return noSuchTeam(team);
      const about = "Your message becomes a task. It goes on if you close this page.";
      return open ? notice(["Ask ", named(team)], about) : loading();
    }
    const earlier = () => {
      limit += ENTRIES_AT_ONCE;
      redraw();
    };
    const [drawn, { current }] = [new Map([...thread.children].map((node) => [node.dataset.key, node])), conversation];
    return [
      entries.length > limit && h("button.earlier", { onclick: earlier }, "Show earlier"),
      entries.slice(-limit).map((item) => (item instanceof Task ? taskEntry(item, current, drawn.get(item.id)) : entry(item))),
      waiting.map(unsentExchange),
    ];
  }

  /** A task that has ended is not drawn again for each word of the next one's answer. */
  function taskEntry(task, current, drawn) {
    const canRetry = task === current && Boolean(task.result) && task.result.status !== "done";
    const version = versionOf(task, controls, canRetry);
    if (version && drawn?.dataset.version === version) return drawn;
    return exchange(task, controls, { canRetry, delay: task === current && controls.pending.delay });
  }

  function entry({ id, note, role, author, text }) {
    const said = note ? h("p.note", null, note) : role === "user" ? request(text) : reply("answer", author, `${session} ${id}`, text);
    return h("div.exchange", { key: `event ${id}` }, said);
  }

  function submit(text, files) {
    scrolling.restart();
    write(team, session, text, files);
  }

  async function readPast() {
    const said = await get("session/past", { team, session }, signal).catch((error) => error);
    if (said instanceof Error) return said.lasting || signal.aborted || setTimeout(readPast, 1000);
    past = said.map(({ role, content }, index) => ({ id: `past ${index}`, role, text: content }));
    redraw();
  }

  function take(event) {
    open = true;
    conversation.take(event);
    graph.take(event);
    if (event.type === "session_begun") readPast();
    if (event.type === "session_deleted") past = [];
    if (event.type === "task_accepted") scrolling.restart({ unlessAway: true });
    if (event.at > now() - 2) announceNews(event);
    redraw();
  }

  root.classList.add("chat");
  root.append(
    heading(
      h("a", { href: href("team", { name: team }) }, team),
      ["Session ", h("bdi.id", null, session)],
      h("a.button", { href: href("sessions", { team }) }, "Chats"),
      h("a.button.wide", { href: href("tasks", { team, session }) }, "Tasks"),
      h("a.button", { href: href("chat", { team }) }, "New chat"),
    ),
    h("section.card.flush.talk", null, thread, form),
    h("div.beside", null, picture, card("Timeline", lanes)),
  );
  form.querySelector("textarea").focus();
  follow("session/events", { team, session }, signal, take, (error) => {
    [problem, form.hidden] = [error, true];
    redraw();
  });
  const isBusy = () => !conversation.current?.result;
  controls.watch(signal, () => (isBusy() || !teamNamed(team)?.served) && { team, session });
  onOutbox(signal, (stored) => {
    if (stored?.team === team && stored.session === session)
      conversation.stored(team, { task_id: stored.id, content: stored.text, attachments: stored.attachments });
    redraw();
  });
  onArrival(signal, redraw);
  onOverview(signal, redraw);
  poll(signal, 250, () => conversation.current?.openTurns.length && redraw());
  redraw();
  return `Chat with ${team}`;
}

function announceNews({ type, result, agent_name, tool, content }) {
  if (result) {
    const warnings = (result.warnings ?? []).map(({ message }) => `Warning: ${message}`);
    announce([result.error?.message ?? (result.content.slice(0, 2000) || "Cancelled."), ...warnings].join(" "));
  }
  if (type === "approval_requested") announce(`${agent_name} asks to run ${tool}.`);
  if (type === "question_asked") announce(`${agent_name} asks: ${content.slice(0, 2000)}`);
}
