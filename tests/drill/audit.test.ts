import { expect, it } from "vitest";
import { audit, groupEffects } from "../../apps/drill/audit.ts";
import type { Job } from "../../apps/drill/caller.ts";
import type { Step } from "../../apps/drill/script.ts";
import { auditTicks } from "../../apps/drill/ticks.ts";
import type { Task, TaskEvent } from "../../sdk/client/index.ts";

interface Played {
  step: Step;
  /** What the step came to in the answer. */
  word: string;
  effects: string[];
  unnoticed?: string[];
  taken?: string[];
  state?: Task["state"];
  held?: boolean;
  events?: [type: string, data: object][];
}

/** What the audit finds in a task of one step, its stream and its webhooks aside. */
function findings({
  step,
  word,
  effects,
  unnoticed = [],
  taken = [],
  state = "completed",
  held,
  events = [],
}: Played): string[] {
  const job: Job = {
    agent: "function",
    script: { label: "t", stages: [[step]], words: 0 },
    contextId: undefined,
    webhook: { url: "" },
    cancelAfter: state === "canceled" ? 1 : undefined,
    ...(held === undefined ? {} : { deploy: { mayAnswer: true, held } }),
    taskId: "root",
    signaled: [],
    events: [],
  };
  const stored = {
    task: { id: "root", state, text: `t ${word} ` } as Task,
    events: events.map(([type, data], at) => ({ id: at + 1, type, data: { taskId: "root", ...data } }) as TaskEvent),
  };
  return audit(
    job,
    stored,
    { effects: groupEffects(effects), unnoticed: groupEffects(unnoticed), signalsTaken: new Set(taken) },
    [],
  )
    .filter(({ kind }) => kind !== "streamGaps" && kind !== "webhookGaps")
    .map(({ detail }) => detail);
}

const call: Played = { step: { kind: "outside", label: "s" }, word: "s", effects: ["s"] };
const race: Played = {
  step: { kind: "race", label: "s", between: "children" },
  word: "s/booked=left+s/noted=a+re-s",
  effects: ["s/booked=left", "s/noted=a"],
};
const signal: Played = {
  step: { kind: "signal", label: "s", sent: "racing", afterMs: 0 },
  word: "s/got=timeout",
  effects: ["s/got=timeout"],
};
const diverged = { error: { code: "replay_diverged", message: "Other arguments" } };
const asked = (questionId: string): [string, object] => ["status", { text: "s", questionId }];
const reminder: Played = {
  step: { kind: "reminder", label: "s", reworded: "mail" },
  word: "s/mailed=please-pay+s/closed=re-s+re-s",
  effects: ["s/mailed=please-pay", "s/closed=re-s"],
  held: true,
  events: [asked("1"), asked("1"), ["status", diverged]],
};

it.each([call, race, signal, reminder])("passes a step of the kind $step.kind that went as it should", (played) => {
  expect(findings(played)).toEqual([]);
});

it.each<[string, Played, string]>([
  ["an outside effect that was repeated", { ...call, effects: ["s", "s"] }, "s took effect 2 times"],
  ["a signal that was taken by a wait that timed out", { ...signal, taken: ["s"] }, "and not the signal"],
  [
    "an early signal that was lost",
    { ...signal, step: { kind: "signal", label: "s", sent: "before", afterMs: 0 } },
    "and not the signal",
  ],
  ["an outside effect that was lost", { ...call, effects: [] }, "s never took effect"],
  [
    "a canceled task's effect that nobody knows of",
    { ...call, state: "canceled", unnoticed: ["s"] },
    "nobody was asked",
  ],
  [
    "a race with two winners",
    { ...race, effects: [...race.effects, "s/booked=right"] },
    "s/booked took effect 2 times",
  ],
  ["an answer that names the loser", { ...race, effects: ["s/booked=right", "s/noted=a"] }, "it answered"],
  ["an answer with another reply of the model", { ...race, effects: ["s/booked=left", "s/noted=b"] }, "it answered"],
  ["an answer that hides a refund", { ...race, effects: [...race.effects, "s/refunded"] }, "it answered"],
  [
    "a child that diverged",
    { ...race, events: [["done", { taskId: "child", ...diverged }]] },
    "child failed as diverged",
  ],
  ["a task that was held for nothing", { ...race, events: [["status", diverged]] }, "its code had not changed"],
  ["a reworded task that was not held", { ...reminder, held: false }, "it was not held"],
  ["a question that was put again", { ...reminder, events: [asked("1"), asked("2")] }, "lost the answer"],
])("finds %s", (_what, played, finding) => {
  expect(findings(played)).toContainEqual(expect.stringContaining(finding));
});

it("finds a tick that made two tasks, one that wrote twice, and one that never ended", () => {
  const tick = (id: string, at: string, state = "completed") => ({ task: { id, state } as Task, at });
  const ticks = [tick("a", "1"), tick("b", "1"), tick("c", "2"), tick("d", "3", "working"), tick("e", "4")];
  const found = auditTicks(ticks, groupEffects(["a", "b", "c", "c", "e"]));
  expect(found.map(({ kind }) => kind)).toEqual(["duplicateEffects", "duplicateEffects", "lost"]);
});
