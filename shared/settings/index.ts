// The fleet's settings, read from the environment and checked.

export { hostOf, type AllowedHost } from "./allowed-hosts.ts";
export { isTamperProof, type OidcSettings } from "./oidc-settings.ts";
export { loadEnvFile, readEnvFile, type Environment } from "./env-file.ts";
export type { OtlpSettings } from "./otlp-settings.ts";
export { readClientSettings, readConfigSetting, readSettings, Variables, type GivenSettings } from "./read-settings.ts";
export { isTimezone, longestTimerMs, postgresUrl } from "./setting-kinds.ts";
export type { EmbeddingSettings, ModelSettings, Settings } from "./settings.ts";
