import type { Kysely } from "kysely";
import type { Agent } from "./agent.ts";
import type { NewSchedule } from "./client/schedules.ts";
import type { Webhook, WebhookEventType } from "./client/webhooks.ts";
import type { Knowledge } from "./knowledge.ts";
import type { Database, Tool } from "./tool.ts";

/** A Kysely migration, or the SQL of one. */
export type Migration = string | { up(db: Kysely<unknown>): Promise<void> };

/** Hears of every task that a caller submits, and of every approval. */
export interface StandingWebhook extends Webhook {
  /** Default: all. */
  events?: (WebhookEventType | "task.*" | "approval.*" | "*")[];
}

/** A LangChain embedding model, as far as the store uses it. */
export interface EmbeddingModel {
  embedDocuments(texts: string[]): Promise<number[][]>;
  embedQuery(text: string): Promise<number[]>;
}

/** Of the store that graphs get as `config.store`. */
export interface StoreOptions {
  /** How a search with a `query` goes by meaning. */
  index?: {
    /** `openai:<name>`, a LangChain embedding model, or a function. Default: `TASKFLEET_EMBEDDINGS`. */
    embed?: string | EmbeddingModel | ((texts: string[]) => number[][] | Promise<number[][]>);
    /** The length of the model's vectors. */
    dims?: number;
    /** The paths in a value that are searched, such as `title` or `chapters[*].text`. Default: `["$"]`, the whole. */
    fields?: string[];
  };
  /** Without it, an item is kept until it is deleted. */
  ttl?: {
    /** How long an item lasts after it is put. */
    minutes: number;
    /** Whether that time starts again when a get or a search gives the item. Default: true. */
    refreshOnRead?: boolean;
  };
}

export interface Config {
  /** The first is the default. Their tools are served without being listed again. */
  agents?: Agent[];
  /** Tools to serve to MCP clients although no agent uses them. */
  tools?: Tool[];
  /** Each runs once, in order of name. They are recorded apart from any other migrations in the database. */
  migrations?: Record<string, Migration>;
  /** Run by `migrate --sample-data`, and by each `start` on local services, so it must be safe to repeat. */
  sampleData?(db: Database, defaultTenant: { knowledge: Knowledge }): Promise<void>;
  /** Runs when the config is loaded. Throw to stop the start, as for a setting that a tool needs and lacks. */
  check?(): void;
  webhooks?: StandingWebhook[];
  /**
   * Each makes a task of the default tenant at the times of its cron line.
   *
   * @example
   * defineConfig({
   *   agents: [notes],
   *   schedules: [{ name: "weekdays", cron: "0 8 * * 1-5", timezone: "Europe/Berlin", agent: "notes", text: "Sum up" }],
   * });
   */
  schedules?: NewSchedule[];
  /** A fleet has one store, so only one of its configs may have this. */
  store?: StoreOptions;
  /** Other configs, whose agents follow this one's and whose migrations run before this one's. */
  include?: Config[];
}

/**
 * Declares a fleet. Make it the default export of `taskfleet.config.ts`.
 *
 * @example
 * export default defineConfig({
 *   agents: [notes],
 *   migrations: { "001-notes": "create table notes (id serial primary key, text text not null)" },
 * });
 */
export function defineConfig(config: Config): Config {
  return config;
}
