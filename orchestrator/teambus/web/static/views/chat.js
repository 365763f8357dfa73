// A session as a chat, beside the team's graph and the current task's timeline.

import { href, moveTo, newId } from "../address.js";
import { follow, get, poll } from "../api.js";
import { Conversation } from "../conversation.js";
import { announce, drawing, h, patch } from "../dom.js";
import { drop, onOutbox, unsent, write } from "../outbox.js";
import { onOverview, overview, teamNamed } from "../overview.js";
import { composer } from "../parts/composer.js";
import { Controls } from "../parts/controls.js";
import { exchange, otherEntry, unsentExchange } from "../parts/exchange.js";
import { Graph } from "../parts/graph.js";
import { card, heading, loading, named, noSuchTeam, notice, withCode } from "../parts/pieces.js";
import { Scrolling } from "../parts/scrolling.js";
import { timeline } from "../parts/timeline.js";
import { dropDraftsOf } from "../parts/waits.js";
import { arrivals, onArrival } from "../remote.js";
import { now, Task } from "../task.js";

const ENTRIES_AT_ONCE = 30;

export function chatView(root, { team = "", session: given }, signal) {
  const session = given ?? newId();
  moveTo("chat", { team, session });
  const conversation = new Conversation();
  const thread = h("div.thread", { tabindex: 0, role: "region", "aria-label": "Conversation" });
  const [picture, lanes, about] = [card("Live graph"), h("div"), h("span")];
  const form = composer(team, session, submit);
  const graph = new Graph(picture, team, signal);
  const scrolling = new Scrolling(thread, signal);
  const panelButton = h("button.panel", { onclick: togglePanel });
  /** Null until the reader chooses. Till then the panel gives way to a table with many columns. */
  let wantsPanel = null;
  let [past, limit, open, problem] = [[], ENTRIES_AT_ONCE, given === undefined, null];

  const redraw = drawing(signal, () => {
    for (const task of controls.pending.tasks) conversation.stored(task);
    for (const message of unsent(team, session)) if (conversation.has(message.id)) drop(message);
    const { current } = conversation;
    patch(thread, body());
    patch(lanes, current ? timeline(current) : h("p.muted", null, "The work on your message will show here."));
    patch(about, "Session ", h("bdi.id", null, session), conversation.user && [" of ", named(conversation.user)]);
    form.prompt(promptFor(current));
    showPanel(wantsPanel ?? !(innerWidth < 1700 && thread.querySelector(".many-columns")));
    scrolling.settle();
  });
  const controls = new Controls(redraw);

  function showPanel(isShown) {
    root.classList.toggle("without-panel", !isShown);
    patch(panelButton, isShown ? "Hide graph" : "Show graph");
  }

  function togglePanel() {
    wantsPanel = root.classList.contains("without-panel");
    redraw();
  }

  function promptFor(task) {
    if (task?.openWaits.some((wait) => wait.kind === "question")) return "Answer the question";
    return task && !task.result && task.status !== "queued" ? "Correct or add to it" : `Message ${team}`;
  }

  function body() {
    const [entries, waiting] = [[...past, ...conversation.entries], unsent(team, session)];
    if (problem) return notice("This session cannot be shown", withCode(problem.message));
    if (!entries.length && !waiting.length) {
      if (overview.teams && !teamNamed(team)) return noSuchTeam(team);
      return open ? notice(["Ask ", named(team)], "Your message becomes a task. It goes on if you close this page.") : loading();
    }
    const earlier = () => {
      limit += ENTRIES_AT_ONCE;
      redraw();
    };
    const onShow = new Map([...thread.children].map((node) => [node.dataset.key, node]));
    const { current } = conversation;
    return [
      entries.length > limit && h("button.earlier", { onclick: earlier }, "Show earlier"),
      entries.slice(-limit).map((entry) => drawn(entry, entry === current, onShow.get(entry.id))),
      waiting.map(unsentExchange),
    ];
  }

  /** What has ended is not drawn again for each word of the next answer, once all of its text is parsed. */
  function drawn(entry, isCurrent, before) {
    const isTask = entry instanceof Task;
    const version = isTask && !entry.result ? null : [entry.version, isCurrent, controls.version, arrivals.count].join();
    if (version && before?.dataset.version === version) return before;
    const node = isTask ? exchange(entry, controls, isCurrent) : otherEntry(entry, team, session);
    if (version && !node.querySelector(".unparsed")) node.dataset.version = version;
    return node;
  }

  function submit(text, files) {
    scrolling.restart();
    write(team, session, text, files);
  }

  async function readPast() {
    const said = await get("session/past", { team, session }, signal).catch((error) => error);
    if (said instanceof Error) return said.lasting || signal.aborted || setTimeout(readPast, 1000);
    if (conversation.begunAt === null) return; // It has been erased meanwhile.
    past = said.map((message, index) => ({ ...message, id: `past ${index}`, text: message.content, at: conversation.begunAt }));
    redraw();
  }

  function take(event) {
    open = true;
    if (event.type === "session_deleted") conversation.current?.waits.forEach(dropDraftsOf);
    conversation.take(event);
    graph.take(event);
    if (event.type === "session_begun") readPast();
    if (event.type === "session_deleted") {
      past = [];
      controls.forgetPending();
    }
    if (event.type === "task_accepted") scrolling.restart({ unlessAway: true });
    if (event.at > now() - 2) announceNews(event);
    redraw();
  }

  root.classList.add("chat");
  root.append(
    heading(
      h("a", { href: href("team", { name: team }) }, team),
      about,
      h("a.button", { href: href("sessions", { team }) }, "Chats"),
      h("a.button.wide", { href: href("tasks", { team, session }) }, "Tasks"),
      panelButton,
      h("a.button", { href: href("chat", { team }) }, "New chat"),
    ),
    h("section.card.flush.talk", null, thread, form.element),
    h("div.beside", null, picture, card("Timeline", lanes)),
  );
  form.focus();
  follow("session/events", { team, session }, signal, take, (error) => {
    problem = error;
    form.element.hidden = true;
    redraw();
  });
  const isBusy = () => !conversation.current?.result;
  const hasPending = () => controls.pending.tasks.length > 0 || controls.pending.delay;
  controls.watch(signal, () => (isBusy() || hasPending() || !teamNamed(team)?.served) && { team, session });
  onOutbox(signal, (stored) => {
    if (stored?.team === team && stored.session === session)
      conversation.stored({ task_id: stored.id, content: stored.text, attachments: stored.attachments });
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
