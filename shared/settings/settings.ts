import type { AllowedHost } from "./allowed-hosts.ts";
import type { OidcSettings } from "./oidc-settings.ts";
import type { OtlpSettings } from "./otlp-settings.ts";

/** The checked settings that the roles run with. `.env.example` describes each. */
export interface Settings {
  databaseUrl: string;
  redisUrl: string;
  /** `none` is allowed only on loopback. */
  auth: "none" | "keys";
  /** Without it, only keys and their tokens are accepted. */
  oidc?: OidcSettings | undefined;
  /** Each may be `Infinity`. */
  tenantLimits: { requestsPerMinute: number; queuedTasks: number; openStreams: number };
  host: string;
  /** A port of 0 means any free one. */
  port: number;
  /** Without it, A2A is not served over gRPC. */
  grpcPort?: number;
  publicUrl: string | undefined;
  /** The web pages that may call the servers. */
  corsOrigins: string[];
  toolsPort: number;
  /** Where workers find the tool service. Default: the one in this process, or `toolsPort` on loopback. */
  toolsUrl: string | undefined;
  toolsToken: string | undefined;
  toolTimeoutMs: number;
  /** How many connections one tool service opens for its tools' statements. */
  toolConnections: number;
  /** Where a worker answers probes. */
  workerPort: number;
  leaseMs: number;
  /** How long a stopping role lets its runs and calls go on. */
  drainMs: number;
  /** Names the deployed code. Default: a hash of the project's files. */
  buildId?: string | undefined;
  /** How long finished tasks and idle contexts are kept. Infinity keeps them for ever. */
  retentionMs: number;
  timezone: string;
  /** Default: the one that is stored in the database. */
  webhookSecret: string | undefined;
  /** The private hosts that webhooks and tools may reach. */
  allowHosts: AllowedHost[];
  /** Where a trace file is written for each root task that ends. */
  traceDir?: string | undefined;
  /** Without it, OpenTelemetry is not loaded. */
  otlp?: OtlpSettings | undefined;
  model: ModelSettings;
  /** Without it, knowledge and the store are searched by keywords alone. */
  embeddings?: EmbeddingSettings;
}

export interface EmbeddingSettings {
  model: string;
  baseUrl: string | undefined;
  apiKey: string | undefined;
}

export interface ModelSettings {
  /** `offline`, `openai:<name>`, `anthropic:<name>` or `google:<name>`. */
  name: string;
  temperature: number | undefined;
  timeoutMs: number;
  openai: { apiKey: string | undefined; baseUrl: string | undefined };
  anthropic: { apiKey: string | undefined; baseUrl: string | undefined };
  google: { apiKey: string | undefined; baseUrl: string | undefined };
}
