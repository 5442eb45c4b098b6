import { TaskError, type AgentContext } from "../../sdk/index.ts";
import { fingerprint } from "../../shared/db/json.ts";
import type { Run } from "./run.ts";

/** Where in an agent's code a call is made. Keys are unique within a place, and are the same on every replay. */
export interface Place {
  prefix: string;
  /** How often each key has been used here, in this run. */
  uses: Map<string, number>;
}

/** What differs between a function and a graph. */
export interface Flow {
  place(): Place;
  /** Leaves the code that met an open wait. */
  suspend(key: string): Promise<never>;
  /** The key of a wait that has been thrown at the code here, which goes on although it should have stopped. */
  caughtWait?(): string | undefined;
  /** Stores all that led to an effect, before the effect. */
  beforeEffect(): Promise<void>;
}

/** The run that the executing code belongs to, and the `ctx.step` calls that it is inside. */
export interface Frame {
  run: Run;
  flow: Flow;
  context: AgentContext;
  steps: { name: string; release(): void; usesContext: boolean }[];
}

/** The key of a call that must happen once. Calls are never counted: parallel branches would swap their results. */
export function uniqueKey(frame: Frame, name: string, advice: string): string | Promise<never> {
  const { key, use } = take(frame, name);
  if (use === 1) return key;
  const message = `"${name}" is used twice in one run, and a replay could not tell the two apart: ${advice}`;
  return frame.run.stop(new TaskError(message, { code: "duplicate_key" }));
}

/** The key of something that is known by its content. Those with equal content can stand in for each other. */
export function contentKey(frame: Frame, kind: string, content: unknown): string {
  const { key, use } = take(frame, `${kind}/${fingerprint(content)}`);
  return `${key}/${use}`;
}

/** A step whose code has stopped for good is no longer in flight. */
export function leaveSteps({ steps }: Frame): void {
  for (const step of steps) step.release();
}

export function suspend(frame: Frame, key: string): Promise<never> {
  leaveSteps(frame);
  return frame.flow.suspend(key);
}

/** A `catch` that took a pause for a failure must not go on to its fallback, so it is given the pause again. */
export function suspendIfCaught(frame: Frame): Promise<never> | undefined {
  const key = frame.flow.caughtWait?.();
  return key === undefined ? undefined : suspend(frame, key);
}

/** A replay must run such steps again, to see what they call. */
export function noteContextUse({ steps }: Frame): void {
  for (const step of steps) step.usesContext = true;
}

function take(frame: Frame, name: string): { key: string; use: number } {
  const { flow, steps } = frame;
  noteContextUse(frame);
  const { prefix, uses } = flow.place();
  const path = [prefix, ...steps.map((step) => step.name), name].filter(Boolean).join("|");
  // A key is indexed, and Postgres bounds the size of an index entry.
  const key = path.length > 300 ? `${path.slice(0, 200)}…${fingerprint(path)}` : path;
  const use = (uses.get(key) ?? 0) + 1;
  uses.set(key, use);
  return { key, use };
}
