import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import type { RunnableConfig } from "@langchain/core/runnables";
import type { InferInteropZodOutput, InteropZodType } from "@langchain/core/utils/types";
import { z } from "zod";
import { faultInRule, fieldsOfSchema, RULE_SHAPE, ruleFields } from "./approvals/rule.ts";
import type { ApprovalRule } from "./tool.ts";

/** What LangChain's `tool()` makes, or any other tool that a graph can be given. */
export interface LangChainTool {
  name: string;
  schema: unknown;
  invoke(input: unknown, config?: RunnableConfig): Promise<unknown>;
}

type InputOf<Tool extends LangChainTool> = Tool["schema"] extends InteropZodType
  ? InferInteropZodOutput<Tool["schema"]>
  : Record<string, unknown>;

export interface AdoptOptions<Input = unknown> {
  /**
   * - `read` may run again.
   * - `external` has an effect. Unless it returns or throws a `ToolError`, its outcome is unknown, and a person decides.
   */
  kind: "read" | "external";
  /** For an `external` tool: repeating a call under the same `idempotencyKey()` is harmless, so no person is asked. */
  idempotent?: boolean | { when(input: Input): boolean };
  /** Holds every call, or those that the rule picks, until a person approves it. */
  approval?: boolean | ApprovalRule<Input>;
}

/** One invocation of an adopted tool, as a worker is handed it. */
export interface AdoptedCall {
  /** As it was before it was adopted. */
  tool: LangChainTool;
  options: AdoptOptions;
  /** A model's tool call, or bare arguments. */
  input: unknown;
  config: RunnableConfig | undefined;
  run(input: unknown, config: RunnableConfig | undefined, idempotencyKey: string): Promise<unknown>;
}

/** Gives undefined if the code that is executing belongs to no task. */
export type AdoptionHost = (call: AdoptedCall) => Promise<unknown> | undefined;

// These are global symbols, because an app that had its own copy of this package would otherwise run unguarded.
const HOST = Symbol.for("taskfleet.adoptionHost");
const ADOPTED = Symbol.for("taskfleet.adopted");

const callback = z.custom((value) => typeof value === "function", "must be a function");
const Options = z.strictObject({
  kind: z.enum(
    ["read", "external"],
    'must be "read" or "external". Only a tool made by defineTool can be a "write", which commits with the ledger',
  ),
  idempotent: z.union([z.boolean(), z.strictObject({ when: callback })], "must be a boolean or { when }").optional(),
  approval: z.union([z.boolean(), z.looseObject({})], `must be a boolean or ${RULE_SHAPE}`).optional(),
});
const WithRule = z.object({ approval: z.strictObject(ruleFields) });

const idempotencyKeys = new AsyncLocalStorage<string>();

/**
 * Puts a graph's own LangChain tool under the ledger and approvals. Give the graph the result in the tool's place. Its
 * code still runs inside its node. Outside a fleet it simply runs, unless the call needs an approval.
 *
 * @example
 * import { tool } from "langchain";
 *
 * const sendMail = tool(({ to }) => `Sent to ${to}`, { name: "send_mail", schema: z.object({ to: z.string() }) });
 * const tools = [adoptTool(sendMail, { kind: "external", approval: true })];
 */
export function adoptTool<Tool extends LangChainTool>(tool: Tool, options: AdoptOptions<InputOf<Tool>>): Tool {
  checkAdoption(tool, options);
  const run: AdoptedCall["run"] = (input, config, key) => idempotencyKeys.run(key, () => tool.invoke(input, config));

  async function invoke(input: unknown, config?: RunnableConfig): Promise<unknown> {
    const call: AdoptedCall = { tool, options, input, config, run };
    const host: unknown = Reflect.get(globalThis, HOST);
    const hosted: unknown = typeof host === "function" ? Reflect.apply(host, undefined, [call]) : undefined;
    if (hosted) return hosted;
    if (!options.approval) return run(input, config, randomUUID());
    throw new Error(
      `The tool ${tool.name} is adopted with an approval, which only a fleet can ask for, so it was not run. ` +
        'Run its graph with "taskfleet start", or in a test with startFleet from "taskfleet/testing"',
    );
  }

  // A runnable's other ways in, such as `stream` and `batch`, lead to `invoke`. A proxy keeps the tool's class, and the
  // original keeps its private fields, which a copy would lose.
  return new Proxy(tool, {
    get: (target, name): unknown =>
      name === "invoke" || name === "call" ? invoke : name === ADOPTED ? options : Reflect.get(target, name),
  });
}

/**
 * In the code of an adopted tool: a key that is the same on every repeat of this call. Give it to an outside service
 * that accepts one. Outside a fleet, each call has a new one.
 *
 * @example
 * const headers = { "Idempotency-Key": idempotencyKey() };
 */
export function idempotencyKey(): string {
  const key = idempotencyKeys.getStore();
  if (key !== undefined) return key;
  throw new Error("idempotencyKey() works only in the code of a tool that is called through what adoptTool returned");
}

export function isAdopted(tool: unknown): boolean {
  return adoptedWith(tool) !== undefined;
}

export function adoptedWith(tool: unknown): AdoptOptions | undefined {
  return z.custom<AdoptOptions | undefined>().parse(Reflect.get(Object(tool), ADOPTED));
}

/** A worker says here how the adopted tools of its process are called. */
export function hostAdoptedTools(host: AdoptionHost): void {
  Reflect.set(globalThis, HOST, host);
}

function checkAdoption(tool: unknown, options: unknown): void {
  const { data } = z
    .object({ name: z.string().min(1), invoke: callback, schema: z.unknown().optional() })
    .safeParse(tool);
  if (!data) {
    const advice = Array.isArray(tool)
      ? "For a list, adopt each of its tools"
      : "One made by defineTool needs no adopting";
    throw new TypeError(`adoptTool takes one LangChain tool, such as tool() makes. ${advice}`);
  }
  const fault = faultInOptions(options ?? {}, data.schema);
  if (fault !== undefined) throw new TypeError(`adoptTool(${data.name}): ${fault}`);
}

function faultInOptions(options: unknown, schema: unknown): string | undefined {
  const outer = Options.safeParse(options);
  if (outer.error) return describeFirst(outer.error, "");
  if (typeof outer.data.approval !== "object") return undefined;
  const { data, error } = WithRule.safeParse(options);
  if (error) return describeFirst(error, "must be ");
  const fault = faultInRule(data.approval, fieldsOfSchema(schema));
  return fault && `approval.${fault.option} must be ${fault.mustBe}`;
}

function describeFirst({ issues: [issue] }: z.ZodError, lead: string): string | undefined {
  if (issue?.code === "unrecognized_keys") return `there is no option "${[...issue.path, issue.keys[0]].join(".")}"`;
  return issue && `${issue.path.join(".") || "its options:"} ${lead}${issue.message}`;
}
