import { z } from "zod";
import { Identifier } from "./requests.ts";
import { Metadata } from "./schemas.ts";

/** No scope includes another. `deployment` concerns every tenant, and the rest only the caller's own. */
export const Scope = z.enum(["tasks", "approve", "admin", "tools", "deployment"]);
export type Scope = z.infer<typeof Scope>;

export const Identity = z
  .object({
    auth: z.enum(["none", "keys"]).meta({ description: "Whether the gateway asks for keys." }),
    caller: z
      .object({
        name: z.string().meta({ description: "What its decisions are recorded under." }),
        tenant: z.string(),
        scopes: z.array(Scope).meta({ description: "A browser token has none." }),
        agents: z.array(z.string()).nullable().meta({ description: "Null means every agent." }),
        contextId: z.string().nullable().meta({ description: "A browser token's conversation." }),
      })
      .nullable()
      .meta({ description: "Null if the gateway asks for a key and none was sent." }),
  })
  .meta({ id: "Identity" });
export type Identity = z.infer<typeof Identity>;

export const NewToken = z
  .strictObject({
    agent: Identifier.optional().meta({ description: "Default: the fleet's first agent." }),
    contextId: Identifier.optional().meta({ description: "Default: a new conversation." }),
    metadata: Metadata.optional().meta({ description: "Every task that the token sends gets exactly this." }),
    ttlSeconds: z.int().min(1).max(86_400).optional().meta({ description: "Default: an hour." }),
  })
  .meta({ id: "NewToken", example: { metadata: { customerId: 1 } } });
export type NewToken = z.infer<typeof NewToken>;

export const Token = z
  .object({ token: z.string(), agent: z.string(), contextId: z.string(), expiresAt: z.iso.datetime() })
  .meta({ id: "Token" });
export type Token = z.infer<typeof Token>;
