import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { FunctionAgent } from "../../../sdk/agent.ts";
import { rootFrame } from "../agent-context.ts";
import type { Flow } from "../frame.ts";
import { never } from "../run.ts";
import type { Execute } from "./prepare-agent.ts";

/** A function needs no graph: it runs again from the top, and finds its results by key. */
export function functionAgent(agent: FunctionAgent, model: BaseChatModel): Execute {
  return async (run) => {
    const place = { prefix: "", uses: new Map<string, number>() };
    const flow: Flow = {
      place: () => place,
      // The call hangs, where an exception could be caught, and the function's other branches go as far as they can.
      suspend() {
        void run.endWhenQuiet(() => run.pause());
        return never();
      },
      beforeEffect: () => run.save(),
    };
    const frame = rootFrame(run, flow, model);
    const answer = await run.runtime.frames.run(frame, () => agent.run(frame.context));
    return { answer: answer ?? run.journal.answer };
  };
}
