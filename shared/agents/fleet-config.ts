import type { Agent, Config, Migration, StandingWebhook, Tool } from "../../sdk/index.ts";

/** A config after its includes are flattened and its names checked. */
export interface FleetConfig {
  /** One of each name, in the version that takes new tasks. The first is the default. */
  agents: Agent[];
  /** The versions that are kept for the tasks which they began. */
  olderVersions: Agent[];
  /** Differs whenever the code does. */
  build: string;
  /** Every tool to serve, each once. */
  tools: Tool[];
  /** In the order that they run. */
  migrations: { name: string; migration: Migration }[];
  sampleData: Required<Config>["sampleData"][];
  webhooks: StandingWebhook[];
}
