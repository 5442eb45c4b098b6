import type { Agent, Config, Migration, StandingWebhook, Tool } from "../../sdk/index.ts";

/** A config after its includes are flattened and its names checked. */
export interface FleetConfig {
  /** The first is the default. */
  agents: Agent[];
  /** Every tool to serve, each once. */
  tools: Tool[];
  /** In the order that they run. */
  migrations: { name: string; migration: Migration }[];
  sampleData: Required<Config>["sampleData"][];
  webhooks: StandingWebhook[];
}
