// What the command needs before it knows its job. It loads no server code, so that client commands start quickly.
export { loadEnvFile, type Environment } from "../../shared/settings/index.ts";
export { SetupError } from "../../shared/errors.ts";
export { readClientSettings } from "../../shared/settings/index.ts";
