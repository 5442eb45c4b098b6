import type { z } from "zod";
import type { Agent, FunctionAgent } from "./agent.ts";
import type { Secrets } from "./mcp-server.ts";

type Described = "description" | "examples" | "tags";
type Limits = "routable" | "forUsers" | "concurrency" | "rateLimit" | "deadlineMs" | "attempts";

/** `description`, `examples` and `tags` replace those on the card. */
export interface RemoteAgentOptions extends Partial<Pick<Agent, Described | Limits | "accepts" | "returns">> {
  /** The agent's name in this fleet. */
  name: string;
  /** The URL of its card, or the one that has the card at `/.well-known/agent-card.json`. */
  card: string;
  /** Sent for the card, and to the address that the card gives. */
  headers?: Secrets;
}

export interface RemoteAgent extends FunctionAgent {
  /** For the fleet's own use. */
  remote: Pick<RemoteAgentOptions, "card" | "headers" | "description">;
}

type Typing<Options> = (Options extends { accepts: z.ZodType } ? Pick<Options, "accepts"> : unknown) &
  (Options extends { returns: z.ZodType } ? Pick<Options, "returns"> : unknown);

/**
 * Joins someone else's A2A agent to the fleet. Each of its tasks here stands for one task there.
 *
 * @example
 * const translator = defineRemoteAgent({ name: "translator", card: "https://translate.example.com" });
 */
export function defineRemoteAgent<Options extends RemoteAgentOptions>(
  options: Options & Record<Exclude<keyof Options, keyof RemoteAgentOptions>, never>,
): Agent & Typing<Options>;
export function defineRemoteAgent({ card, headers, ...options }: RemoteAgentOptions): Agent {
  const { name, description } = options;
  const agent: RemoteAgent = {
    ...options,
    description: description ?? "A remote agent whose card has not been read yet",
    remote: { card, headers, description },
    run() {
      throw new Error(`${name} is a remote agent, so only a worker can run it`);
    },
  };
  return agent;
}
