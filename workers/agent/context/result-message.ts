import { ToolMessage } from "@langchain/core/messages";
import { Message, type Failure, type FileContent } from "../../../sdk/client/schemas.ts";
import type { CallOutcome } from "../../../shared/tools/index.ts";
import { withFiles } from "../models/files/file-blocks.ts";
import { splitResult } from "../models/files/result-files.ts";
import { fleetTools } from "../tools/fleet-tools.ts";

/** A person's files are read as those of a request are, by URL too. */
function resultOf(tool: string | undefined, output: unknown): { json: string; files: FileContent[] } {
  // A typed child's text is often only its data again, which would be paid for twice.
  const child = tool === fleetTools.delegate.name && Message.loose().safeParse(output).data;
  if (child && child.text === JSON.stringify(child.data)) return splitResult({ ...child, text: undefined });
  const { files, ...answer } = (tool === fleetTools.ask.name && Message.safeParse(output).data) || {};
  return files ? { json: JSON.stringify(answer), files } : splitResult(output);
}

export function aboutEdit({ editedArguments }: Pick<CallOutcome, "editedArguments">): string | undefined {
  if (editedArguments === undefined) return undefined;
  return `A person changed this call's arguments to ${JSON.stringify(editedArguments)}. That decision is final: do not make the original call again.`;
}

export function aboutComment({ comment }: Pick<CallOutcome, "comment">): string | undefined {
  return comment && `The person's comment: ${comment}`;
}

const AFTER_CORRECTION =
  "If they want something changed, or seem to agree, make the call again as they want it, and they will be asked to confirm that. If they decline, do not make it again.";

function correctionMessage(
  call: { id?: string; name?: string },
  { code, message, comment }: Failure & { comment?: string },
  { text, data, files = [] }: Message,
): ToolMessage {
  const lines = [
    `Error: ${message}`,
    `Their reply: ${text}`,
    data !== undefined && JSON.stringify(data),
    AFTER_CORRECTION,
  ];
  return new ToolMessage({
    tool_call_id: call.id ?? "",
    name: call.name,
    ...withFiles(lines.filter(Boolean).join("\n"), files),
    status: "error",
    artifact: { code, message, comment, correction: { text, data } },
  });
}

/** An outcome as the model reads it, with whatever a person did to the call. */
export function resultMessage(call: { id?: string; name?: string }, outcome: CallOutcome): ToolMessage {
  if (outcome.status === "error" && outcome.correction) return correctionMessage(call, outcome, outcome.correction);
  const { editedArguments, comment } = outcome;
  const { json, files } = outcome.status === "ok" ? resultOf(call.name, outcome.output) : { json: "", files: [] };
  const lines = [
    aboutEdit(outcome),
    outcome.status === "ok" ? json : `Error: ${outcome.message}`,
    outcome.status === "error" && outcome.code === "rejected" && "Do not make this call again.",
    aboutComment(outcome),
  ];
  return new ToolMessage({
    tool_call_id: call.id ?? "",
    name: call.name,
    ...withFiles(lines.filter(Boolean).join("\n"), files),
    ...(outcome.status === "ok"
      ? { status: "success", artifact: { output: outcome.output, editedArguments, comment } }
      : {
          status: "error",
          artifact: { code: outcome.code, message: outcome.message, done: outcome.done, editedArguments, comment },
        }),
  });
}
