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
        scopes: z.array(Scope).meta({ description: "A browser token has none, and nor has a user." }),
        // The defaults are for a gateway of 0.1.0.
        roles: z.array(z.string()).default([]),
        person: z
          .object({ id: z.string(), name: z.string(), metadata: Metadata })
          .nullable()
          .default(null)
          .meta({ description: "Whose token of the OIDC issuer it is. `id` is its subject." }),
        expiresAt: z.iso.datetime().nullable().default(null).meta({ description: "Null for a key." }),
        agents: z.array(z.string()).nullable().meta({ description: "Null means every agent." }),
        contextId: z.string().nullable().meta({ description: "A browser token's conversation." }),
      })
      .nullable()
      .meta({ description: "Null if the gateway asks for a key and none was sent." }),
  })
  .meta({ id: "Identity" });
export type Identity = z.infer<typeof Identity>;

export const SignInProvider = z
  .object({
    clientId: z.string(),
    scope: z.string().meta({ description: "The OAuth scopes to ask for." }),
    audiences: z.array(z.string()).meta({ description: "The gateway accepts a token that is for one of these." }),
    server: z
      .object({
        issuer: z.string(),
        authorization_endpoint: z.string(),
        token_endpoint: z.string(),
        revocation_endpoint: z.string().optional(),
        end_session_endpoint: z.string().optional(),
        authorization_response_iss_parameter_supported: z.boolean().optional(),
      })
      .meta({ description: "From the issuer's discovery document." }),
  })
  .meta({ id: "SignInProvider" });
export type SignInProvider = z.infer<typeof SignInProvider>;

export const SignInOffer = z.object({
  provider: SignInProvider.nullable().meta({ description: "Null unless `TASKFLEET_OIDC_CLIENT_ID` is set." }),
});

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
