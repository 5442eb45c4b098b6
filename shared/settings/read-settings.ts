import { resolve } from "node:path";
import { z } from "zod";
import { webhookFields } from "../../sdk/client/webhooks.ts";
import type { Environment } from "./env-file.ts";
import { oidcSettings, OidcVariables } from "./oidc-settings.ts";
import { otlpSettings, OtlpVariables } from "./otlp-settings.ts";
import * as kinds from "./setting-kinds.ts";
import type { Settings } from "./settings.ts";
import { SetupError } from "../errors.ts";

const DAY_MS = 86_400_000;
const temperature = "a number from 0 to 2, such as 0.7";
const headerValue = z.string().regex(/^[!-~]+$/, "printable ASCII with no spaces, since it is sent in a header");

/** Every variable that Taskfleet reads. A test keeps `.env.example` in step with it. */
export const Variables = z.object({
  DATABASE_URL: kinds.postgresUrl.optional(),
  REDIS_URL: kinds.redisUrl.optional(),
  TASKFLEET_AUTH: kinds.oneOf("none", "keys").default("none"),
  ...OidcVariables.shape,
  TASKFLEET_TENANT_REQUESTS_PER_MINUTE: kinds.limit.optional(),
  TASKFLEET_TENANT_QUEUED_TASKS: kinds.limit.optional(),
  TASKFLEET_TENANT_OPEN_STREAMS: kinds.limit.optional(),
  HOST: kinds.host.default("127.0.0.1"),
  PORT: kinds.port.default(8000),
  TASKFLEET_PUBLIC_URL: kinds.httpUrl("https://agents.example.com").optional(),
  TASKFLEET_GRPC_PORT: kinds.port.optional(),
  TASKFLEET_URL: kinds.httpUrl("http://127.0.0.1:8000").optional(),
  TASKFLEET_API_KEY: headerValue.optional(),
  TASKFLEET_CORS_ORIGINS: kinds.origins.default([]),
  TASKFLEET_TOOLS_PORT: kinds.port.default(8003),
  TASKFLEET_TOOLS_URL: kinds.httpUrl("http://127.0.0.1:8003/mcp").optional(),
  TASKFLEET_TOOLS_TOKEN: headerValue.optional(),
  TASKFLEET_TOOL_TIMEOUT_MS: kinds.milliseconds(1).default(30_000),
  TASKFLEET_TOOL_CONNECTIONS: kinds.count(4, 1_000).default(24),
  TASKFLEET_WORKER_PORT: kinds.port.default(0),
  TASKFLEET_LEASE_MS: kinds.milliseconds(100).default(10_000),
  TASKFLEET_DRAIN_MS: kinds.milliseconds(0).default(20_000),
  TASKFLEET_BUILD_ID: z.string().max(200, "at most 200 characters").optional(),
  TASKFLEET_RETENTION_DAYS: kinds.daysOrOff.default(30),
  TASKFLEET_TIMEZONE: kinds.timezone.optional(),
  TASKFLEET_WEBHOOK_SECRET: webhookFields().secret.optional(),
  TASKFLEET_ALLOW_HOSTS: kinds.allowedHosts.default([]),
  TASKFLEET_DATA_DIR: z.string().default(".taskfleet"),
  TASKFLEET_CONFIG: z.string().optional(),
  TASKFLEET_LOG_LEVEL: kinds.oneOf("debug", "info", "warn", "error", "silent").default("info"),
  TASKFLEET_TRACE_DIR: z.string().optional(),
  ...OtlpVariables.shape,
  TASKFLEET_MODEL: z
    .string()
    .transform((name) => name.replace(/^[^:]+:?\s*/, (provider) => provider.trim().toLowerCase()))
    .pipe(
      z
        .string()
        .regex(/^(offline$|(openai|anthropic|google):.)/, "offline, openai:<name>, anthropic:<name> or google:<name>"),
    )
    .optional(),
  TASKFLEET_MODEL_TEMPERATURE: z
    .string()
    .regex(/^\d*\.?\d+$/, temperature)
    .transform(Number)
    .pipe(z.number().max(2, temperature))
    .optional(),
  TASKFLEET_MODEL_TIMEOUT_MS: kinds.milliseconds(1).default(60_000),
  TASKFLEET_EMBEDDINGS: z.string().optional(),
  TASKFLEET_EMBEDDINGS_URL: kinds.httpUrl("http://127.0.0.1:11434/v1").optional(),
  TASKFLEET_EMBEDDINGS_API_KEY: z.string().optional(),
  OPENAI_API_KEY: z.string().optional(),
  OPENAI_BASE_URL: kinds.httpUrl("http://127.0.0.1:11434/v1").optional(),
  ANTHROPIC_API_KEY: z.string().optional(),
  ANTHROPIC_BASE_URL: kinds.httpUrl("https://api.anthropic.com").optional(),
  GEMINI_API_KEY: z.string().optional(),
  GEMINI_BASE_URL: kinds.httpUrl("https://generativelanguage.googleapis.com/v1beta").optional(),
});

/** The settings as they were given. A URL that is missing is for local services to supply. */
export interface GivenSettings extends Omit<Settings, "databaseUrl" | "redisUrl"> {
  databaseUrl: string | undefined;
  redisUrl: string | undefined;
  dataDir: string;
  configFile: string | undefined;
  logLevel: string;
}

export function readSettings(environment: Environment): GivenSettings {
  const env = checkVariables(environment);
  const hasKeys = env.TASKFLEET_AUTH === "keys";
  if (!hasKeys && !kinds.isLoopback(env.HOST)) {
    const ways = "It must be a loopback address such as 127.0.0.1, unless you set TASKFLEET_AUTH=keys";
    throw new SetupError(`HOST is ${JSON.stringify(env.HOST)}. ${ways}, because the API asks for no key.`);
  }
  return {
    databaseUrl: env.DATABASE_URL,
    redisUrl: env.REDIS_URL,
    auth: env.TASKFLEET_AUTH,
    oidc: oidcSettings(env, hasKeys),
    // With no keys there is one tenant, and nobody to keep it from crowding out.
    tenantLimits: {
      requestsPerMinute: env.TASKFLEET_TENANT_REQUESTS_PER_MINUTE ?? (hasKeys ? 60_000 : Infinity),
      queuedTasks: env.TASKFLEET_TENANT_QUEUED_TASKS ?? (hasKeys ? 100_000 : Infinity),
      openStreams: env.TASKFLEET_TENANT_OPEN_STREAMS ?? (hasKeys ? 10_000 : Infinity),
    },
    host: env.HOST,
    port: env.PORT,
    grpcPort: env.TASKFLEET_GRPC_PORT,
    publicUrl: env.TASKFLEET_PUBLIC_URL,
    corsOrigins: env.TASKFLEET_CORS_ORIGINS,
    toolsPort: env.TASKFLEET_TOOLS_PORT,
    toolsUrl: env.TASKFLEET_TOOLS_URL,
    toolsToken: env.TASKFLEET_TOOLS_TOKEN,
    toolTimeoutMs: env.TASKFLEET_TOOL_TIMEOUT_MS,
    toolConnections: env.TASKFLEET_TOOL_CONNECTIONS,
    workerPort: env.TASKFLEET_WORKER_PORT,
    leaseMs: env.TASKFLEET_LEASE_MS,
    drainMs: env.TASKFLEET_DRAIN_MS,
    buildId: env.TASKFLEET_BUILD_ID,
    retentionMs: env.TASKFLEET_RETENTION_DAYS * DAY_MS,
    // A TZ that names no zone leaves Intl with a name that it will not take back.
    timezone:
      env.TASKFLEET_TIMEZONE ?? kinds.timezone.catch("UTC").parse(Intl.DateTimeFormat().resolvedOptions().timeZone),
    webhookSecret: env.TASKFLEET_WEBHOOK_SECRET,
    allowHosts: env.TASKFLEET_ALLOW_HOSTS,
    dataDir: resolve(env.TASKFLEET_DATA_DIR),
    configFile: env.TASKFLEET_CONFIG,
    logLevel: env.TASKFLEET_LOG_LEVEL,
    embeddings: embeddingsOf(env),
    traceDir: env.TASKFLEET_TRACE_DIR && resolve(env.TASKFLEET_TRACE_DIR),
    otlp: otlpSettings(env),
    model: {
      name: env.TASKFLEET_MODEL ?? (env.OPENAI_API_KEY ? "openai:gpt-4o-mini" : "offline"),
      temperature: env.TASKFLEET_MODEL_TEMPERATURE,
      timeoutMs: env.TASKFLEET_MODEL_TIMEOUT_MS,
      openai: { apiKey: env.OPENAI_API_KEY, baseUrl: env.OPENAI_BASE_URL },
      anthropic: { apiKey: env.ANTHROPIC_API_KEY, baseUrl: env.ANTHROPIC_BASE_URL },
      google: { apiKey: env.GEMINI_API_KEY, baseUrl: env.GEMINI_BASE_URL },
    },
  };
}

/** OpenAI's key is not sent to another endpoint. */
function embeddingsOf(env: z.infer<typeof Variables>): Settings["embeddings"] {
  const { TASKFLEET_EMBEDDINGS: name, TASKFLEET_EMBEDDINGS_URL: url = env.OPENAI_BASE_URL } = env;
  const apiKey = env.TASKFLEET_EMBEDDINGS_API_KEY ?? (url === env.OPENAI_BASE_URL ? env.OPENAI_API_KEY : undefined);
  return name === undefined ? undefined : { model: name.replace(/^openai:\s*/i, ""), baseUrl: url, apiKey };
}

/** Where the client commands find a gateway. A mistake in a server's setting does not stop them. */
export function readClientSettings({ PORT, TASKFLEET_URL, TASKFLEET_API_KEY }: Environment): {
  url: string;
  apiKey: string | undefined;
} {
  const env = checkVariables({ PORT, TASKFLEET_URL, TASKFLEET_API_KEY });
  return { url: env.TASKFLEET_URL ?? `http://127.0.0.1:${env.PORT}`, apiKey: env.TASKFLEET_API_KEY };
}

/** The config file that is named, which is needed before the other settings are all there. */
export function readConfigSetting({ TASKFLEET_CONFIG }: Environment): string | undefined {
  return checkVariables({ TASKFLEET_CONFIG }).TASKFLEET_CONFIG;
}

function checkVariables(environment: Environment): z.infer<typeof Variables> {
  const given = Object.fromEntries(Object.keys(Variables.shape).map((name) => [name, tidy(environment[name])]));
  const result = Variables.safeParse(given);
  if (result.success) return result.data;

  const lines = result.error.issues.map(({ path, message }) => {
    const name = String(path[0]);
    const isSecret =
      /(_KEY|_TOKEN|_SECRET)$/.test(name) || /^(DATABASE|REDIS)_URL$/.test(name) || given[name]?.includes("@");
    return `${name} is ${isSecret ? "not valid" : JSON.stringify(given[name])}. It must be ${message}.`;
  });
  throw new SetupError(lines.join("\n"));
}

/** An empty value counts as unset. `docker run --env-file` passes a value's quotes on, so they are dropped here. */
function tidy(value: string | undefined): string | undefined {
  return value?.trim().replace(/^(["'])(.*)\1$/, "$2") || undefined;
}
