// What the command needs before it knows its job. It loads no server code, so that client commands start quickly.
export { loadEnvFile, type Environment } from "../../shared/settings/env-file.ts";
export { SetupError } from "../../shared/settings/setup-error.ts";
export { readClientSettings } from "../../shared/settings/read-settings.ts";
