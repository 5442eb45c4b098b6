import type { Agent, Database, Migration, StandingWebhook, Tool } from "../../sdk/index.ts";

/** A config after its includes are flattened and its names checked. */
export interface FleetConfig {
  /** The first is the default. */
  agents: Agent[];
  /** Every tool to serve, each once. */
  tools: Tool[];
  /** In the order that they run. */
  migrations: { name: string; migration: Migration }[];
  sampleData: ((db: Database) => Promise<void>)[];
  webhooks: StandingWebhook[];
}
