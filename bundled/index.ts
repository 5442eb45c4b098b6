import { defineConfig } from "../sdk/index.ts";
import { analystConfig } from "./analyst/index.ts";
import { cityConfig } from "./city/index.ts";
import { customerServiceConfig } from "./customer-service/index.ts";
import { echoConfig } from "./echo/index.ts";
import { routerConfig } from "./router/index.ts";
import { travelConfig } from "./travel/index.ts";
import { weatherConfig } from "./weather/index.ts";

export * from "./analyst/index.ts";
export * from "./city/index.ts";
export * from "./customer-service/index.ts";
export * from "./echo/index.ts";
export * from "./router/index.ts";
export * from "./travel/index.ts";
export * from "./weather/index.ts";

/** The fleet that runs when there is no `taskfleet.config.ts`. */
export const bundledConfig = defineConfig({
  include: [routerConfig, customerServiceConfig, weatherConfig, cityConfig, travelConfig, analystConfig, echoConfig],
});
