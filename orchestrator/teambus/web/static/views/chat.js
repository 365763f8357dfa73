// A session as a chat, beside the team's graph and the current task's timeline.

import { href, newId } from "../address.js";
import { follow, get, poll, post } from "../api.js";
import { Conversation } from "../conversation.js";
import { announce, drawing, h, patch } from "../dom.js";
import { count, duration } from "../format.js";
import { onOverview, overview, teamNamed } from "../overview.js";
import { composer } from "../parts/composer.js";
import { Controls } from "../parts/controls.js";
import { Graph } from "../parts/graph.js";
import { bubble, outcome } from "../parts/outcome.js";
import { card, heading, loading, named, noSuchTeam, notice, taskLink, withCode } from "../parts/pieces.js";
import { storyLine } from "../parts/story.js";
import { timeline } from "../parts/timeline.js";
import { now, Task } from "../task.js";

const ENTRIES_AT_ONCE = 30;
const NOT_IN_CHAT = new Set(["model_call", "function_call"]);

export function chatView(root, { team = "", session: given }, signal) {
  const session = given ?? newId();
  history.replaceState(null, "", href("chat", { team, session }));
  const conversation = new Conversation();
  const thread = h("div.thread", { tabindex: 0, role: "region", "aria-label": "Conversation" });
  const [picture, lanes, form] = [card("Live graph"), h("div"), composer(team, submit)];
  const graph = new Graph(picture, team, signal);
  let [past, limit, open, problem] = [[], ENTRIES_AT_ONCE, given === undefined, null];

  const redraw = drawing(signal, () => {
    const atEnd = thread.scrollHeight - thread.scrollTop - thread.clientHeight < 60;
    const { current } = conversation;
    patch(thread, body());
    patch(lanes, current ? timeline(current) : h("p.muted", null, "The work on your message will show here."));
    if (atEnd) thread.scrollTop = thread.scrollHeight;
  });
  const controls = new Controls(redraw);

  function body() {
    const entries = [...past, ...conversation.entries];
    if (problem) return notice("This session cannot be shown", withCode(problem.message));
    if (!entries.length && overview.teams && !teamNamed(team)) return noSuchTeam(team);
    if (!open) return loading();
    if (!entries.length)
      return notice(["Ask ", named(team)], "Your message becomes a task. It goes on if you close this page.");
    const earlier = () => {
      limit += ENTRIES_AT_ONCE;
      redraw();
    };
    return [
      entries.length > limit && h("button.earlier", { onclick: earlier }, "Show earlier"),
      entries.slice(-limit).map(entry),
    ];
  }

  function entry(item) {
    if (item instanceof Task) return exchange(item, controls);
    const said = item.note
      ? h("p.note", null, item.note)
      : bubble(item.role === "user" ? "request" : "answer", item.author, item.text);
    return h("div.exchange", { key: `event ${item.id}` }, said);
  }

  async function submit(id, message) {
    await post("tasks", { team, session_id: session, task_id: id, message });
    // With no coordinator up, it is stored but there is no event of it yet.
    conversation.sent(id, team, message);
    thread.scrollTop = thread.scrollHeight;
    redraw();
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
    if (event.at > now() - 2) {
      if (event.result) announce(event.result.error?.message ?? (event.result.content.slice(0, 2000) || "Cancelled."));
      if (event.type === "approval_requested") announce(`${event.agent_name} asks to run ${event.tool}.`);
    }
    redraw();
  }

  root.classList.add("chat");
  root.append(
    heading(
      h("a", { href: href("team", { name: team }) }, team),
      ["Session ", h("bdi.id", null, session)],
      h("a.button", { href: href("tasks", { team, session }) }, "Tasks"),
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
  onOverview(signal, () => conversation.current?.result || redraw());
  poll(signal, 250, () => conversation.current?.openTurns.length && redraw());
  redraw();
  return `Chat with ${team}`;
}

function exchange(task, controls) {
  const { result } = task;
  const steps = task.story.filter((event) => !NOT_IN_CHAT.has(event.type) && !task.pending.includes(event));
  const spent = result && result.usage.input_tokens + result.usage.output_tokens;
  const cost = result && task.acceptedAt && `${duration(task.finishedAt - task.acceptedAt)} · ${count(spent, "token")}`;
  return h(
    "article.exchange",
    { key: task.id },
    task.message && bubble("request", null, task.message),
    steps.length > 0 && h("div.steps", null, steps.map(storyLine)),
    outcome(task, controls),
    h(
      "div.meta",
      null,
      result ? cost && h("span", null, cost) : controls.cancel(task.id),
      taskLink(task.id, "Details"),
    ),
  );
}
