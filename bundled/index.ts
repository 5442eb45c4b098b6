import { defineConfig } from "../sdk/index.ts";
import { echoConfig } from "./echo/index.ts";

export * from "./echo/index.ts";

/** The fleet that runs when there is no `taskfleet.config.ts`. */
export const bundledConfig = defineConfig({ include: [echoConfig] });
