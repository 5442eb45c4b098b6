import { createRequire } from "node:module";
import { dirname } from "node:path";

export { VERSION } from "../../shared/version.ts";
/** The folder that holds Taskfleet's package.json, whether this code runs from source or from dist/. */
export const packageRoot = dirname(createRequire(import.meta.url).resolve("taskfleet/package.json"));
