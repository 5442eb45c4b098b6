import { Approval } from "../../../sdk/client/schemas.ts";
import { ModelInput, type ModelMessage, type Span } from "../../../sdk/client/traces.ts";
import { asStored, fingerprint } from "../../../shared/db/index.ts";
import { groupBy } from "../../../shared/group-by.ts";
import { withoutToolNumbers } from "../models/numbered-tools.ts";
import { PROFILE_STEP } from "../run/profile.ts";
import type { Difference } from "./report.ts";
import type { Segment } from "./segments.ts";

const Reviewed = Approval.pick({ arguments: true });

/** A call, as far as it can be compared. */
interface Request {
  kind: Difference["kind"];
  name: string;
  input: unknown;
}

interface Recorded extends Request {
  span: Span;
  print: string;
  /** Whether a replay may leave it out: its run went wrong, and the next may have taken another way. */
  optional: boolean;
  used: boolean;
}

type Finding = Omit<Difference, "taskId" | "agent">;

/** A segment's recorded calls. They are found by content, since a graph's keys differ from one execution to the next. */
export class Tape {
  readonly findings: Finding[] = [];
  readonly #recorded: Recorded[];
  readonly #withPrint: (print: string) => Recorded[];
  readonly #ownTools: Stretch[];
  readonly #isComplete: boolean;
  /** Code that runs again after a pause asks its model again, and enters again the step that it paused in. */
  readonly #given = new Map<string, { span: Span; run: number }>();

  /** `rerunsFromTop` is for a function, all of whose model calls outside steps are made again by each run. */
  constructor({ runs, calls, ending }: Segment, { rerunsFromTop }: { rerunsFromTop: boolean }) {
    this.#isComplete = ending !== undefined;
    const wentWrong = new Set(runs.slice(0, -1).flatMap(({ id, outcome }) => (outcome === "paused" ? [] : id)));
    const all = calls
      .filter(({ kind, name }) => kind !== "step" || name !== PROFILE_STEP)
      .map((span): Recorded => {
        const request = requestOf(span);
        const optional = wentWrong.has(span.parentId ?? "") || span.cutOff === true;
        return { ...request, span, print: printOf(request), optional, used: false };
      });
    // Of a call that a later run made again, it is the later reply that the task went on with.
    const lastRun = new Map(all.map(({ print, span }) => [span.call ?? print, span.parentId]));
    this.#recorded = all.filter(
      ({ kind, print, span, optional }) =>
        lastRun.get(span.call ?? print) === span.parentId || !(optional || (rerunsFromTop && kind === "model")),
    );
    this.#ownTools = stretchesOf(all);
    this.#withPrint = groupBy(this.#recorded, ({ print }) => print);
  }

  get used(): number {
    return this.#recorded.filter(({ used }) => used).length;
  }

  /** Whether just this call is recorded, and has not been taken. */
  has(request: Request): boolean {
    return this.#withPrint(printOf(request)).some(({ used }) => !used);
  }

  /** The recorded call that stands for this one, which the replay's run number `run` makes. Notes how they differ. */
  take(request: Request, run: number): Span | undefined {
    const { kind, name, input: replayed } = request;
    const print = printOf(request);
    const all = this.#withPrint(print);
    // A graph's own tool is not run, and may have read from the store just what a node goes on to read.
    const isOfTool = ({ span }: Recorded): boolean =>
      span.call !== undefined && this.#ownTools.some((tool) => isDuring(tool, span));
    const alike = this.#ownTools.length > 0 ? [...all.filter((each) => !isOfTool(each)), ...all] : all;
    // Code may put one prompt to several models at once.
    const same = alike.find((each) => !each.used && each.name === name) ?? alike.find(({ used }) => !used);
    const given = this.#given.get(print);
    if (!same && (kind === "model" || kind === "step") && given && given.run < run) return given.span;

    const goesByOrder = kind === "model" || kind === "question";
    const call =
      same ?? this.#recorded.find((each) => !each.used && each.kind === kind && (goesByOrder || each.name === name));
    if (!call) {
      if (this.#isComplete) this.findings.push({ kind, name, change: "added", replayed });
      return undefined;
    }
    if (!same) this.findings.push({ kind, name: call.name, change: "changed", recorded: call.input, replayed });
    call.used = true;
    this.#given.set(print, { span: call.span, run });
    return call.span;
  }

  /** Notes the recorded calls that the replay did not make. */
  finish(): void {
    for (const { kind, name, input, print, span, used, optional } of this.#recorded) {
      if (used || optional) continue;
      const given = this.#given.get(print)?.span;
      // A node runs its own tools again after an approval, which a replay does not pause for.
      const wasRepeat = given && (kind === "model" || (span.foreign && given.parentId !== span.parentId));
      if (wasRepeat || this.#ownTools.some((tool) => isDuring(tool, span))) continue;
      this.findings.push({ kind, name, change: "missing", recorded: input });
    }
  }
}

/** The time that a graph's own tool took. Its code is not run in a replay, so the calls that it made are not missed. */
interface Stretch {
  spans: Span[];
  from: string;
  to: string | null;
}

/** A call that paused lasts until it ends in a later run. */
function stretchesOf(calls: Recorded[]): Stretch[] {
  const stretches: Stretch[] = [];
  const paused = new Map<string, Stretch>();
  for (const { span, print } of calls.filter(({ kind, span }) => kind === "tool" && span.foreign)) {
    const stretch = paused.get(print) ?? { spans: [], from: span.startedAt, to: null };
    if (stretch.spans.push(span) === 1) stretches.push(stretch);
    stretch.to = span.endedAt;
    if (span.cutOff) paused.set(print, stretch);
    else paused.delete(print);
  }
  return stretches;
}

function isDuring({ spans, from, to }: Stretch, span: Span): boolean {
  return !spans.includes(span) && from <= span.startedAt && (to === null || (span.endedAt ?? span.startedAt) <= to);
}

function requestOf({ kind, name, input }: Span): Request {
  if (kind === "model") return modelRequest(ModelInput.parse(input), name);
  if (kind === "approval") return reviewRequest(name, input);
  if (kind === "task") return { kind: "delegation", name, input };
  return {
    kind: kind === "tool" || kind === "step" || kind === "sleep" || kind === "signal" ? kind : "question",
    name,
    input,
  };
}

/** A review is known by its call, since its words may have the time in them. */
export function reviewRequest(tool: string, request: unknown): Request {
  return { kind: "approval", name: tool, input: Reviewed.parse(request).arguments };
}

export function modelRequest({ messages, tools }: ModelInput, name: string): Request {
  return { kind: "model", name, input: withoutToolNumbers({ messages: messages.map(withoutIds), tools }) };
}

/** A call's id is made up anew each time. */
export function withoutIds({ calls, ...message }: ModelMessage): ModelMessage {
  return calls ? { ...message, calls: calls.map(({ id: _id, ...call }) => call) } : message;
}

/** No model is called in a replay, so it does not matter which the agent has now. */
function printOf({ kind, name, input }: Request): string {
  return fingerprint([kind, kind === "model" ? "" : name, asStored(input)]);
}
