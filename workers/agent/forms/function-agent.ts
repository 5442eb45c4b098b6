import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { FunctionAgent } from "../../../sdk/agent.ts";
import { rootFrame } from "../agent-context.ts";
import type { Flow, Frame } from "../frame.ts";
import type { Run } from "../run.ts";
import type { Execute } from "./prepare-agent.ts";

export function functionAgent(agent: FunctionAgent, model: BaseChatModel): Execute {
  return async (run) => {
    const frame = functionFrame(run, model);
    const answer = await run.runtime.frames.run(frame, () => agent.run(frame.context));
    return { answer: answer ?? run.journal.answer };
  };
}

/** For code that needs no checkpoint: it runs again from the top, and finds its results in its history. */
export function functionFrame(run: Run, model: BaseChatModel): Frame {
  const place = { prefix: "", uses: new Map<string, number>() };
  const flow: Flow = {
    place: () => place,
    // The call hangs, where an exception could be caught, and the function's other branches go as far as they can.
    suspend(_key, wait) {
      run.waitFor(wait);
      return run.pauseWhenQuiet();
    },
    beforeEffect: () => run.save(),
  };
  return rootFrame(run, flow, model);
}
