// One task: its figures, its timeline, its outcome and every step.

import { href } from "../address.js";
import { follow, poll } from "../api.js";
import { drawing, h, patch } from "../dom.js";
import { date, duration, number } from "../format.js";
import { onOverview } from "../overview.js";
import { Controls } from "../parts/controls.js";
import { bubble, outcome } from "../parts/outcome.js";
import { card, heading, loading, named, notice, status, withCode } from "../parts/pieces.js";
import { storyLine } from "../parts/story.js";
import { timeline } from "../parts/timeline.js";
import { connected, now, Task } from "../task.js";

export function taskView(root, { id = "" }, signal) {
  const task = new Task(id);
  let problem = null;

  const redraw = drawing(signal, () => {
    if (problem) return patch(root, notice("This task cannot be shown", withCode(problem.message)));
    if (task.team === null) return patch(root, loading());
    const team = h("a", { href: href("team", { name: task.team }) }, named(task.team));
    patch(
      root,
      heading(
        ["Task ", h("bdi.id", null, id)],
        [status(task.status), " ", team, task.acceptedAt && ` · ${date(task.acceptedAt)}`],
        !task.result && controls.cancel(id),
        h("a.button", { href: href("chat", { team: task.team, session: task.session }) }, "Open session"),
      ),
      figures(task),
      card("Timeline", timeline(task, reveal)),
      h(
        "div.halves",
        null,
        card(
          "Exchange",
          h("div.exchange", null, task.message && bubble("request", null, task.message), outcome(task, controls)),
        ),
        card(
          "Steps",
          task.story.length ? task.story.map(storyLine) : h("p.muted", null, "Steps are stored when their turn ends."),
        ),
      ),
    );
  });
  const controls = new Controls(redraw);

  function reveal(eventId) {
    const step = root.querySelector(`.step[data-key="${CSS.escape(eventId)}"]`);
    if (step instanceof HTMLDetailsElement) step.open = true;
    step.firstChild.focus({ focusVisible: true });
  }

  function take(event) {
    if (event.type === "open") connected(event, [task]);
    else task.take(event);
    redraw();
  }

  follow("task/events", { id }, signal, take, (error) => {
    problem = error;
    redraw();
  });
  onOverview(signal, () => task.result || redraw());
  poll(signal, 250, () => task.openTurns.length && redraw());
  redraw();
  return "Task";
}

function figures(task) {
  const all = (...types) => task.story.filter((event) => types.includes(event.type));
  const sum = (events, read) => events.reduce((total, event) => total + (read(event) ?? 0), 0);
  const calls = all("model_call");
  const shown = {
    Duration: task.acceptedAt ? duration((task.finishedAt ?? now()) - task.acceptedAt) : "–",
    "Model calls": number(calls.length),
    "Tool calls": number(all("tool_call").length),
    "Tokens in": number(sum(calls, (call) => call.usage?.input_tokens)),
    "Tokens out": number(sum(calls, (call) => call.usage?.output_tokens)),
    Recoveries: number(sum(all("recovery"), (event) => event.count)),
  };
  const figure = ([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value));
  return h("dl.figures", null, Object.entries(shown).map(figure));
}
