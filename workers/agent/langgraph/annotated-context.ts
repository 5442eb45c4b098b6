// LangGraph forgets a context that is declared by an `Annotation`, as those of its own templates are. So the keys are
// noted as a builder reads its arguments. That must begin before any graph is built, so the launcher gives a project's
// files this module when they import LangGraph.

import { StateGraph } from "@langchain/langgraph";
import { z } from "zod";
import { READ_ARGUMENTS } from "../../../shared/checkpoints/index.ts";

export * from "@langchain/langgraph";

const Annotated = z.object({ context: z.object({ spec: z.record(z.string(), z.unknown()) }) });
const keys = new WeakMap<object, string[]>();

const readArguments: unknown = Reflect.get(StateGraph.prototype, READ_ARGUMENTS);
if (typeof readArguments === "function") {
  Reflect.set(StateGraph.prototype, READ_ARGUMENTS, function (this: object, ...given: unknown[]): unknown {
    const read: unknown = readArguments.apply(this, given);
    keys.set(this, Object.keys(Annotated.safeParse(read).data?.context.spec ?? {}));
    return read;
  });
}

export function annotatedKeysOf(builder: object): string[] {
  return keys.get(builder) ?? [];
}
