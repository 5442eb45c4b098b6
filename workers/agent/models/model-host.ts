import type { AgentInfo, AgentRequest } from "../../../sdk/index.ts";
import type { Outage } from "../outage.ts";
import type { Provider, Tokens } from "./provider.ts";

/** What a model needs from the run that is calling it. */
export interface ModelHost {
  request: AgentRequest;
  signal: AbortSignal;
  agents(): Promise<AgentInfo[]>;
  think(text: string): void;
  /**
   * Resolves once any budget has paid for a request to a real model, with the way to give that back. It rejects with a
   * `TaskError` if a budget is in money and the model's price is unknown.
   */
  pay(provider: Provider): Promise<() => void>;
  /** Counts a real model's reply, and has the run store its progress soon, so that a crash does not pay for it twice. */
  replied(tokens: Tokens & { savedTokens?: number }, provider: Provider): void;
  /** Ends the run, for another to try later. It never settles, since an outage is nothing for the agent to handle. */
  waitOut(outage: Outage): Promise<never>;
}
