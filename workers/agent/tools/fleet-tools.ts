import { z } from "zod";

/** The fleet's own abilities, as a model sees them. */
export const fleetTools = {
  /** Its result is the answer, a `Message`. */
  ask: {
    name: "ask_user",
    description: "Ask the user for a required value that you lack, and wait for the answer. Never guess such a value.",
    input: z.object({ question: z.string().min(1) }),
  },
  /** Its result is a `ChildResult`. */
  delegate: {
    name: "delegate",
    description: "Give a task to another agent and wait for its result. It sees nothing but the text that you send.",
    input: z.object({ agent: z.string(), text: z.string().min(1) }),
  },
  handoff: {
    name: "handoff",
    description: "Hand the whole request to another agent, which answers the user in your place.",
    input: z.object({ agent: z.string(), note: z.string().default("") }),
  },
  skill: {
    name: "load_skill",
    description: "Read a skill's instructions before you do the work that it covers, or one of its files. The skills:",
    input: z.object({ name: z.string(), file: z.string().optional() }),
  },
};

/** The form of `delegate` for a model that can reach an agent with `accepts`. */
export const DelegationWithData = z
  .object({ agent: z.string(), text: z.string().optional(), data: z.unknown().optional() })
  .refine(({ text, data }) => Boolean(text) || data !== undefined, "Give a text, or data");

/** Only an instructed agent with `returns` has this tool, so any other may have its own of the same name. */
export const RESULT_TOOL = "give_result";

/** Each is sent as the user's turn, although it is no new request. */
export const RESULT_NUDGE = `[An answer in words does not end this task. Call ${RESULT_TOOL} with its result.]`;
export const EMPTY_REPLY_NUDGE = "[Your reply was empty. Answer, or call a tool.]";
