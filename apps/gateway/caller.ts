import { DEFAULT_TENANT } from "../../shared/tasks/rows.ts";

/** Who is asking. Every read and write is scoped to the tenant, and decisions are recorded under the name. */
export interface Caller {
  tenant: string;
  name: string;
}

/** With no keys only programs on this machine get in, and they are all one caller. */
export const LOCAL_CALLER: Caller = { tenant: DEFAULT_TENANT, name: "local" };
