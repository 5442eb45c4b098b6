import { JSONParseError, TypeValidationError } from "@ai-sdk/provider";
import { z } from "zod";
import { TaskError } from "../../../sdk/index.ts";
import type { Provider } from "./provider.ts";
import { jsonIn } from "./structured-output.ts";

export const MAX_FAULTY_REPLIES = 3;

/** A reply that came, and cannot be used. It is no outage: it is paid for, and waiting does not mend it. */
export class FaultyReply extends Error {
  override readonly name = "FaultyReply";
}

/** How a call fails after `count` faulty replies. A reader that can take back text may ask for the rest. */
export class FaultyReplies extends TaskError {
  readonly count: number;

  constructor({ name }: Provider, why: string, count: number) {
    super(`The model ${name} gave a reply that cannot be used: ${why}`, { code: "model_faulty_reply" });
    this.count = count;
  }
}

const Issue = z.object({
  code: z.string(),
  path: z.array(z.union([z.string(), z.number()])),
  message: z.string(),
  errors: z.array(z.array(z.unknown())).optional(),
});
type Issue = z.infer<typeof Issue>;

/** The AI SDK's own message has the whole event, and what it lacks to be each other kind of event. */
export function unreadableEvent(error: Error): FaultyReply {
  if (JSONParseError.isInstance(error)) return new FaultyReply(`an event is not JSON: ${error.text}`);
  if (!TypeValidationError.isInstance(error)) return new FaultyReply(`it cannot be read: ${error.message}`);
  const type = z.object({ type: z.string() }).safeParse(error.value).data?.type;
  const issues = z.object({ issues: z.array(z.unknown()) }).safeParse(error.cause).data?.issues ?? [];
  const faults = ofItsOwnKind(issues).map(({ path, message }) => `${path.join(".")}: ${message}`);
  const why = faults.join("; ") || JSON.stringify(error.value);
  return new FaultyReply(`${type ? `the event ${type}` : "an event"} cannot be read: ${why}`);
}

const FlattenedError = z.union([
  z
    .object({ name: z.literal("AI_JSONParseError"), text: z.string() })
    .transform(({ text }) => new JSONParseError({ text, cause: undefined })),
  z
    .object({ name: z.literal("AI_TypeValidationError"), value: z.unknown() })
    .transform(({ value }) => new TypeValidationError({ value, cause: undefined })),
]);

/** Anthropic's SDK reports a first event that it cannot read as a 500, whose body is the parser's error. */
export function parserErrorIn(body: string | undefined): Error | undefined {
  return FlattenedError.safeParse(jsonIn(body ?? "")).data;
}

/** Of a union's branches, only the one with the value's `type` says what is wrong. */
function ofItsOwnKind(issues: unknown[], within: Issue["path"] = []): Issue[] {
  return issues.flatMap((each) => {
    const issue = Issue.safeParse(each).data;
    if (!issue || issue.code === "custom") return [];
    const path = [...within, ...issue.path];
    if (!issue.errors?.length) return [{ ...issue, path }];
    const branches = issue.errors.map((branch) => ofItsOwnKind(branch, path));
    return branches.find((branch) => branch.every((fault) => fault.path[path.length] !== "type")) ?? [];
  });
}
