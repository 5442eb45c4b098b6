import { defineConfig } from "../../sdk/index.ts";
import { routerConfig } from "../router/index.ts";
import { customerData } from "./customer-data.ts";
import { support } from "./support.ts";
import { migrations, sampleData } from "./tables.ts";

export const customerServiceConfig = defineConfig({
  agents: [customerData, support],
  migrations,
  sampleData,
  include: [routerConfig],
});
