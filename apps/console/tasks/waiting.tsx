import type { Task } from "../../../sdk/client/index.ts";
import type { WaitReason } from "../../../sdk/client/schemas.ts";
import { Notice } from "../parts/notice.tsx";
import { Elapsed } from "../parts/time.tsx";
import { href } from "../route.ts";
import { useAgents } from "../session/use-agents.ts";

type Reason = WaitReason | "paused";

const WAITS_FOR: Record<Reason, string> = {
  queue: "a free worker",
  paused: "its agent to be resumed",
  "no-worker": "a worker to start",
  context: "its turn in the conversation",
  retry: "its next attempt",
  children: "delegated tasks",
  question: "an answer",
  approval: "an approval",
  incompatible: "a worker whose code fits its history",
  sleep: "the end of its sleep",
  signal: "the signal",
  scheduled: "its start",
  limit: "its turn to call the tool",
};

/** These waits mean that something is wrong. */
const TROUBLE: Reason[] = ["no-worker", "paused", "retry", "incompatible"];

function useWait({ agent, waiting }: Task) {
  const paused = useAgents({ refresh: false }).data?.find(({ name }) => name === agent)?.paused;
  if (!waiting) return undefined;
  const reason: Reason = paused && waiting.reason === "queue" ? "paused" : waiting.reason;
  const words = (
    <>
      Waiting <Elapsed since={waiting.since} /> for {WAITS_FOR[reason]}
      {waiting.name !== undefined && ` “${waiting.name}”`}
      {waiting.items &&
        `: ${waiting.items.ended.toLocaleString()} of ${waiting.items.total.toLocaleString()} have ended`}
      {waiting.until && `, until ${new Date(waiting.until).toLocaleString()}`}
    </>
  );
  return { reason, words, trouble: TROUBLE.includes(reason) };
}

/** What an open task is waiting for, and since when. */
export function Waiting({ task }: { task: Task }) {
  const wait = useWait(task);
  return wait && <span className={wait.trouble ? "warn-text" : undefined}>{wait.words}</span>;
}

/** The same, with what would move it. */
export function WaitingNotice({ task, onlyTrouble }: { task: Task; onlyTrouble?: boolean }) {
  const wait = useWait(task);
  if (!wait || (onlyTrouble && !wait.trouble)) return null;
  return (
    <Notice tone={wait.trouble ? "warn" : "info"} title={wait.words}>
      {advice(task, wait.reason)}
    </Notice>
  );
}

function advice({ agent, error }: Task, reason: Reason) {
  switch (reason) {
    case "queue":
      return `If this lasts, the workers of ${agent} are full or cannot reach Redis.`;
    case "paused":
      return (
        <>
          {agent} is paused. Resume it on the <a href={href("fleet")}>Fleet</a> page.
        </>
      );
    case "no-worker":
      return (
        <>
          No live worker serves {agent}. Start one with <code>taskfleet worker --agents {agent}</code>.
        </>
      );
    case "context":
      return "The tasks of one conversation run in order, and an earlier one is still running.";
    case "limit":
      return "The tool is at its concurrency or its rate limit, which holds over the whole fleet.";
    case "retry":
      return error && `The last attempt failed: ${error.message}`;
    case "incompatible":
      return error?.message;
    default:
      return null;
  }
}
