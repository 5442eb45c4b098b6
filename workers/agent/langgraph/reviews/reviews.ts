import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import { parsePartialJson } from "@langchain/core/output_parsers";
import { isInvalidResume } from "@langchain/langgraph";
import { z } from "zod";
import { Message } from "../../../../sdk/client/schemas.ts";
import { TaskError } from "../../../../sdk/index.ts";
import type { Interrupted } from "../../../../shared/checkpoints/index.ts";
import { asStored, fingerprint } from "../../../../shared/db/index.ts";
import { describeIssues, messageOf, rootCause } from "../../../../shared/errors.ts";
import {
  APPROVAL_EXPIRY_MS,
  REVIEW_KEY,
  reviewsApproving,
  type ApprovalRequest,
  type StoredWait,
} from "../../../../shared/tasks/index.ts";
import { bareRow, entryOf } from "../../history/entry.ts";
import { graphTaskAt } from "../../history/keys.ts";
import { noteAt } from "../../history/stored-state.ts";
import { checkSize, LIMITS } from "../../limits.ts";
import { never, type Run } from "../../run/run.ts";
import { reviewIn, type Fields, type Review, type ReviewedCall } from "./review-forms.ts";
import { reviewTerms, type RuledTool } from "./review-terms.ts";
import { isApprovedAsAsked, isEdited, rulingOf, type Approval } from "./rulings.ts";

// An interrupt that asks for a review of tool calls becomes one approval for each call, stored under the call's content.
//
// LangGraph gives an answer by position, and never shows what the node is asking as it takes one. So the node first runs
// without the answer, and asks again. The answer is made for the calls that it lists then, and the next run gives it.
// Neither a deploy nor a `when` that has changed its mind can thus move a decision to another call.

/** Of an interrupt that is stored as a question. */
export const QUESTION_KEY = "interrupt/";

const Issues = z.object({ issues: z.array(z.unknown()) });

/** An interrupt that has been put to people, and whose answer the graph has not been given. */
interface Asked {
  id: string;
  approvals: Approval[];
  /** The calls that must not run as the model made them, at least not yet. */
  withheld: { tool: string; print: string }[];
}

const printOf = (call: { tool: string; arguments: unknown }): string => fingerprint([call.tool, call.arguments]);
const givenKey = (id: string): string => `given/${id}`;
const misfitKey = ({ id }: Approval): string => `misfit/${id}`;

/**
 * 0.1.0 put a review to the caller as a question. If the answer to one is not the data that the graph expects, it has
 * decided nothing, and these calls have yet to be approved.
 */
export function undecidedIn(wait: StoredWait): ReviewedCall[] | undefined {
  if (wait.kind !== "question" || wait.state !== "answered" || !wait.key.startsWith(QUESTION_KEY)) return undefined;
  const review = reviewIn(wait.request.data);
  return review?.isAnswer(Message.parse(wait.result).data) ? undefined : review?.calls;
}

interface ToolSchemas {
  schemaOf(tool: string): Fields | undefined;
  adoptedAs(tool: string): RuledTool | undefined;
}

/** The reviews of one run of a graph. It must be among the graph's callbacks. */
export class Reviews extends BaseCallbackHandler {
  readonly name = "taskfleet-reviews";
  override readonly awaitHandlers = true;
  override readonly ignoreChain = true;

  readonly #run: Run;
  readonly #schemas: ToolSchemas;
  readonly #asked = new Map<string, Asked>();
  /** Those whose nodes run without their answers, by the id of each graph task that stopped at them. */
  readonly #unanswered = new Map<string, Asked[]>();
  readonly #given: Asked[] = [];

  constructor(run: Run, schemas: ToolSchemas) {
    super();
    this.#run = run;
    this.#schemas = schemas;
    for (const wait of run.stored.waits.values()) {
      if (wait.kind === "approval" && wait.key.startsWith(REVIEW_KEY)) {
        const [id = ""] = wait.key.slice(REVIEW_KEY.length).split("/");
        this.#noteAsked(id, [wait], isApprovedAsAsked(wait) ? [] : [wait.request]);
      }
      const undecided = undecidedIn(wait);
      if (undecided) this.#noteAsked(wait.key.slice(QUESTION_KEY.length), [], undecided);
    }
  }

  #noteAsked(id: string, approvals: Approval[], withheld: { tool: string; arguments: unknown }[]): void {
    if (this.#run.stored.steps.has(givenKey(id))) return;
    const asked = this.#asked.get(id) ?? { id, approvals: [], withheld: [] };
    asked.approvals.push(...approvals);
    asked.withheld.push(...withheld.map((call) => ({ tool: call.tool, print: printOf(call) })));
    this.#asked.set(id, asked);
  }

  /** Keeps each node that runs without its answer from acting or ending, in case it does not ask at all. */
  async guard(findInterrupted: () => Promise<Interrupted[]>): Promise<void> {
    const guarded = [...this.#asked.values()].filter((asked) => asked.withheld.length > 0 && !this.#answerTo(asked));
    const interrupted = guarded.length > 0 ? await findInterrupted() : [];
    for (const asked of guarded) {
      const askers = interrupted.filter(({ interrupts }) => interrupts.includes(asked.id));
      // An earlier run gave the answer, and ended before it could note that.
      if (askers.some(({ finished }) => finished)) continue;
      for (const { graphTask } of askers) {
        const what = `sought approval for ${asked.withheld[0]?.tool}`;
        this.#run.history.timeline(graphTask).bind(`${REVIEW_KEY}${asked.id}`, what, this.#buildOf(asked));
        this.#unanswered.set(graphTask, [...(this.#unanswered.get(graphTask) ?? []), asked]);
      }
    }
  }

  /** The same for a tool of the graph's own, which no timeline hears of. */
  override async handleToolStart(
    ...[, given, , , , metadata, tool = ""]: Parameters<NonNullable<BaseCallbackHandler["handleToolStart"]>>
  ): Promise<void> {
    const namespace = String(metadata?.langgraph_checkpoint_ns);
    for (const asked of this.#unanswered.get(graphTaskAt(namespace)) ?? []) {
      const print = printOf({ tool, arguments: asStored(parsePartialJson(given)) });
      const hasApprovedTwin = (): boolean => reviewsApproving(this.#run.stored.waits.values(), print).length > 0;
      if (asked.withheld.some((call) => call.print === print) && !hasApprovedTwin()) {
        await this.#diverge(
          asked,
          `This task had sought approval for ${tool}, but its graph now would call it without that`,
        );
      }
    }
  }

  /** The answers that are ready, by the ids of their interrupts. Each is given only once. */
  takeAnswers(): Record<string, unknown> {
    const answers: Record<string, unknown> = {};
    for (const asked of this.#asked.values()) {
      const answer = this.#answerTo(asked);
      if (!answer) continue;
      answers[asked.id] = answer.value;
      this.#given.push(asked);
      this.#run.note(givenKey(asked.id), undefined, "pause");
    }
    return answers;
  }

  /** Has the run's pause wait for each call that is undecided. If none is, it gives true: the next run has the answer. */
  async raised(id: string, review: Review): Promise<boolean> {
    const run = this.#run;
    const asked = this.#asked.get(id) ?? { id, approvals: [], withheld: [] };
    if (this.#given.includes(asked)) throw new Error(`The graph did not take the review of ${review.calls[0]?.tool}`);
    await this.#requireSameCalls(asked, review.calls);

    const uses = new Map<string, number>();
    const settled = review.calls.flatMap((call) => {
      const print = printOf(call);
      uses.set(print, (uses.get(print) ?? 0) + 1);
      const approval = this.#settledOrWait(`${REVIEW_KEY}${id}/${print}/${uses.get(print)}`, call);
      return approval ? { call, approval } : [];
    });
    if (settled.length < review.calls.length) {
      if (asked.approvals.length === 0) run.note(this.#askedHereKey(asked), undefined, "pause");
      return false;
    }
    const rulings = [];
    for (const { call, approval } of settled) {
      const what = `A person has decided a call to ${call.tool} in a way that its review no longer allows`;
      rulings.push(rulingOf(call, approval) ?? (await this.#diverge(asked, what)));
    }
    run.note(this.#answerKey(asked), review.answerOf(rulings), "replay");
    return true;
  }

  /**
   * With `per_call`, LangGraph checks an edit with the tool's own schema, which may have rules that JSON Schema cannot
   * state. If that is what the graph has thrown, the person is asked again. Any other error is thrown on.
   */
  async askAgainOrThrow(error: unknown): Promise<never> {
    const errors: unknown[] = error instanceof AggregateError ? error.errors : [error];
    const refusal = errors.find(isInvalidResume);
    const edits = this.#given.flatMap(({ approvals }) =>
      approvals.filter((each) => isEdited(each) && !this.#misfit(each)),
    );
    if (refusal === undefined || edits.length === 0) throw error;
    const cause = rootCause(refusal);
    const why = isZodError(cause) ? describeIssues(cause) : messageOf(cause);
    for (const edit of edits) this.#run.note(misfitKey(edit), why, "replay");
    return this.#run.runAgain().then(never);
  }

  /** A call that was approved as it stands may do without its review, but not come back with other arguments. */
  async #requireSameCalls(asked: Asked, calls: ReviewedCall[]): Promise<void> {
    const now = new Set(calls.map(printOf));
    const before = new Set(asked.approvals.map((approval) => approval.fingerprint));
    const isReplaced = ({ fingerprint: print, request }: Approval): boolean =>
      !now.has(print) && calls.some((call) => call.tool === request.tool && !before.has(printOf(call)));
    const lost = asked.withheld.find(({ print }) => !now.has(print)) ?? asked.approvals.find(isReplaced)?.request;
    if (!lost) return;
    const what = `This task had sought approval for ${lost.tool}, but its graph now leaves that call out of the review, or gives it other arguments`;
    await this.#diverge(asked, what);
  }

  #settledOrWait(key: string, call: ReviewedCall, summary = call.summary): Approval | undefined {
    const run = this.#run;
    const wait = run.stored.waits.get(key);
    if (wait?.kind !== "approval") {
      const request = this.#requestFor({ ...call, summary });
      run.waitFor({ kind: "approval", key, fingerprint: printOf(call), request, expiresInMs: APPROVAL_EXPIRY_MS });
      return undefined;
    }
    if (wait.state === "pending") {
      run.waitFor(wait.id);
      return undefined;
    }
    const misfit = this.#misfit(wait);
    if (!misfit) return wait;
    return this.#settledOrWait(`${key}+`, call, `${call.summary} (the last edit did not fit: ${String(misfit.value)})`);
  }

  #requestFor({ inputSchema, ...call }: ReviewedCall): ApprovalRequest {
    const { tool, allowedDecisions } = call;
    if (allowedDecisions.length === 0) throw new TaskError(`The review of ${tool} lists no allowedDecisions`);
    checkSize(LIMITS.toolArguments, call.arguments);
    const fleets = this.#run.agent.tools?.find(({ name }) => name === tool);
    const ruled = fleets ? { schema: fleets.input, approval: fleets.approval } : this.#schemas.adoptedAs(tool);
    const request = { kind: "call" as const, ...call, ...reviewTerms(this.#run, ruled, call.arguments) };
    if (!allowedDecisions.includes("edit")) return request;
    // With no schema here, an edit would be checked against whichever tool of the fleet has this name.
    return { ...request, inputSchema: inputSchema ?? this.#schemas.schemaOf(tool) ?? (fleets ? undefined : {}) };
  }

  #diverge(asked: Asked, what: string): Promise<never> {
    return this.#run.diverge(
      { ...entryOf(bareRow(`${REVIEW_KEY}${asked.id}`, null)), build: this.#buildOf(asked) },
      what,
    );
  }

  #buildOf(asked: Asked): string | null {
    return this.#run.stored.steps.has(this.#askedHereKey(asked)) ? this.#run.build : null;
  }

  #misfit(approval: Approval): { value?: unknown } | undefined {
    return noteAt(this.#run.stored, misfitKey(approval));
  }

  #answerTo(asked: Asked): { value?: unknown } | undefined {
    return noteAt(this.#run.stored, this.#answerKey(asked));
  }

  /** An answer holds only for this build and for just these approvals, since a retry asks anew what was refused. */
  #answerKey({ id, approvals }: Asked): string {
    const standing = approvals.filter((approval) => !this.#misfit(approval)).map((approval) => approval.id);
    return `answer/${fingerprint([id, this.#run.build, standing])}`;
  }

  #askedHereKey({ id }: Asked): string {
    return `asked/${fingerprint([REVIEW_KEY, id, this.#run.build])}`;
  }
}

function isZodError(error: unknown): error is z.ZodError {
  return Issues.safeParse(error).success;
}
