/** One way in which an agent's code now does something else than its trace shows. */
export interface Difference {
  taskId: string;
  agent: string;
  kind: "model" | "tool" | "step" | "question" | "approval" | "sleep" | "signal" | "delegation" | "artifact" | "ending";
  name: string;
  /** `changed`: with other content. `added`: only in the replay. `missing`: only in the trace. */
  change: "changed" | "added" | "missing";
  recorded?: unknown;
  replayed?: unknown;
}

export interface ReplayReport {
  taskId: string;
  matches: boolean;
  /** How many tasks were run again, and how many recorded calls they were given. */
  tasks: number;
  calls: number;
  differences: Difference[];
  /** What could not be compared, and why. */
  notes: string[];
}
