import { z } from "zod";
import { Ready } from "../../launcher/role-process.ts";
import { ServiceAddresses } from "../../launcher/services/local-services.ts";

// A generation says "loaded" and gets a StartOptions, says "prepared" and gets "go", then says that it is Ready.

export const StartOptions = z.object({
  local: ServiceAddresses.optional(),
  /** Where the last generation listened. The next takes the same ports, even if the settings allow any. */
  last: Ready.optional(),
});
export type StartOptions = z.infer<typeof StartOptions>;
