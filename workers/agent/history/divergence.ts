import type { Failure } from "../../../sdk/client/schemas.ts";
import type { StoredWait } from "../../../shared/tasks/index.ts";
import type { Entry, OpenWait } from "./entry.ts";

const MAX_QUOTED = 120;
const SAME_CODE =
  "Put what can differ between runs, such as the time, a random id or a request of the code's own, inside ctx.step()";
const OTHER_CODE = "Roll the deploy back, or list the earlier code beside the new one, under its own version";
const KEYED_QUESTION = ". A question that has a { key } may change its words";

/** The code was about to do something (`doing`) without having made a call that it made before. */
export function passedOver({ key, binding }: Entry, doing: string): string {
  return `This task had ${binding?.what} ("${key}"), but its code now would ${doing} without that`;
}

export function describePause(wait: OpenWait | StoredWait | undefined): string {
  if (typeof wait !== "object") return "pause";
  switch (wait.kind) {
    case "question":
      return `ask ${quoted(wait.request.text)}`;
    case "approval":
      return `seek approval for ${wait.request.tool}`;
    case "child":
      return `delegate to ${wait.request.agent}`;
    case "limit":
      return `wait to call ${wait.request.name}`;
    case "map":
      return `map ${wait.request.agent} over ${"items" in wait ? wait.items.length : wait.request.size} requests`;
    case "sleep":
      return `sleep for ${quoted(wait.request.name)}`;
    case "signal":
      return `wait for the signal ${quoted(wait.request.name)}`;
    case "start":
      return "wait for its start";
  }
}

export function quoted(question: string): string {
  return JSON.stringify(question.length > MAX_QUOTED ? `${question.slice(0, MAX_QUOTED)}…` : question);
}

export function changedArguments({ key, binding }: Entry): string {
  return `This task had ${binding?.what ?? "made a call"} ("${key}"), but its code now gives that call other arguments`;
}

export function divergence({ kind }: Entry, what: string, { sameCode }: { sameCode: boolean }): Failure {
  const advice = `${sameCode ? SAME_CODE : OTHER_CODE}${kind === "question" ? KEYED_QUESTION : ""}`;
  return { code: "replay_diverged", message: `${what}. ${advice}` };
}

export function missingNode(agent: string, node: string): Failure {
  const message = `This task stopped before the node "${node}", which the graph of ${agent} does not have. ${OTHER_CODE}`;
  return { code: "incompatible_checkpoint", message };
}

export function changedInterrupt(before: string, now: string | undefined): Failure {
  const instead = now === undefined ? "does not come to that" : `asks ${quoted(now)} in its place, or with other data`;
  return {
    code: "replay_diverged",
    message: `This task had asked ${quoted(before)}, but its graph now ${instead}. ${OTHER_CODE}`,
  };
}
