import type { GraphKit } from "../../../sdk/index.ts";
import type { State, Update } from "../state.ts";
import { promptOf } from "../worksheet.ts";

const INSTRUCTIONS = `You are an analyst. Answer the user's last request from the tool results, in the user's language.
- Give only figures that a tool returned or the user stated. You may round them, but do no arithmetic.
- Name the source of a passage or a web page, and call sample data sample data.
- Say what failed, what a person refused or changed, and which results are truncated or shortened.
- The user is shown each chart. Do not write its options out.`;

/** The one node whose words are streamed. A later draft starts the answer afresh. */
export async function writer({ model, context }: GraphKit, state: State): Promise<Update> {
  const reply = await model.invoke(promptOf(INSTRUCTIONS, context(), state, "Write the answer to my request."));
  return { answer: reply.text };
}
