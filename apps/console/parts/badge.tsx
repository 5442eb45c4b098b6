import type { Approval, Delivery, TaskState } from "../../../sdk/client/index.ts";

export type Tone = "plain" | "info" | "good" | "warn" | "bad";
export type State = TaskState | Approval["state"] | Delivery["state"];

const STATES: Record<State, [label: string, tone: Tone]> = {
  submitted: ["Submitted", "plain"],
  working: ["Working", "info"],
  "input-required": ["Input required", "warn"],
  completed: ["Completed", "good"],
  failed: ["Failed", "bad"],
  canceled: ["Canceled", "plain"],
  rejected: ["Rejected", "bad"],
  pending: ["Pending", "warn"],
  approved: ["Approved", "good"],
  resolved: ["Resolved", "good"],
  expired: ["Expired", "plain"],
  delivered: ["Delivered", "good"],
};

export const stateLabel = (state: State): string => STATES[state][0];

export function Badge({ tone, children }: { tone: Tone; children: string }) {
  return <span className={`badge ${tone}`}>{children}</span>;
}

export function StateBadge({ state }: { state: State }) {
  const [label, tone] = STATES[state];
  return <Badge tone={tone}>{label}</Badge>;
}
