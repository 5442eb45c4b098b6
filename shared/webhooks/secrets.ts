import { randomBytes } from "node:crypto";
import { sql } from "kysely";
import type { WebhookSecret } from "../../sdk/client/webhooks.ts";
import { NOW, toJson, transaction, type Pool, type Queryable } from "../db/index.ts";
import { Refusal } from "../errors.ts";
import { query, type PreviousSecret } from "./tables.ts";

// Each tenant has a secret for the posts that it asks for, and the deployment has one for its standing webhooks. Every
// one is random and follows from no other. The exception is the fleet's original secret, which the migration leaves to
// one tenant at most, and which is stored here as null.

/** Each adds a signature to every post, and receivers limit the size of a header. */
const MAX_PREVIOUS = 10;

/** A tenant, or null for the deployment. */
export type SecretOwner = string | null;

/** An owner's secrets that sign at the database's time `now`. */
interface LiveSecrets {
  secret: string | null;
  previous: PreviousSecret[];
  now: number;
}

export interface Signer {
  db: Queryable;
  originalSecret: string;
  /** Without keys there is one caller, who is both the tenant and the deployment. */
  hasKeys: boolean;
}

/** What a post of a webhook with no secret of its own is signed with now. It is not cached, so an end is immediate. */
export async function readSigningSecrets(
  { db, originalSecret, hasKeys }: Signer,
  { tenant, isStanding }: { tenant: string; isStanding: boolean },
): Promise<string[]> {
  const read = async (owner: SecretOwner): Promise<(string | null)[]> => {
    const { secret, previous } = await readLive(db, owner);
    return [secret, ...previous.map((old) => old.secret)];
  };
  let secrets = await read(isStanding ? null : tenant);
  if (isStanding && (!hasKeys || secrets.includes(null))) {
    const tenants = await read(tenant);
    // A tenant knows the original secret, so it vouches only for news of that tenant, and only while that one uses it.
    secrets = hasKeys ? secrets.filter((each) => each !== null || tenants.includes(null)) : [...secrets, ...tenants];
  }
  return Array.from(new Set(secrets), (secret) => secret ?? originalSecret);
}

export async function readSecret(db: Queryable, owner: SecretOwner, originalSecret: string): Promise<WebhookSecret> {
  const { secret, previous } = await readLive(db, owner);
  return { secret: secret ?? originalSecret, previous: previous.map(({ endsAt }) => ({ endsAt })) };
}

/** Makes a new secret. The old one signs beside it for the overlap, and an overlap of 0 ends every older one too. */
export function rotateSecret(db: Pool, owner: SecretOwner, overlapSeconds: number): Promise<WebhookSecret> {
  return transaction(db, {}, async (connection) => {
    const live = await readLive(connection, owner, { lock: true });
    const endsAt = new Date(live.now + overlapSeconds * 1_000).toISOString();
    // An earlier rotation keeps the time that it stated, which receivers may be counting on.
    const older = live.previous.map((old) => ({ secret: old.secret, endsAt: old.endsAt ?? endsAt }));
    const previous = overlapSeconds > 0 ? [{ secret: live.secret, endsAt }, ...older] : [];
    if (previous.length > MAX_PREVIOUS) {
      const message = `${MAX_PREVIOUS} previous secrets still sign: end them first, or rotate with an overlap of 0`;
      throw new Refusal("invalid_request", message);
    }
    const secret = newSecret();
    await query(connection)
      .updateTable("webhook_secrets")
      .set({ secret, previous: toJson(previous) })
      .where(isOf(owner))
      .execute();
    return { secret, previous: previous.map((old) => ({ endsAt: old.endsAt })) };
  });
}

export async function endPreviousSecrets(db: Queryable, owner: SecretOwner): Promise<void> {
  await query(db).updateTable("webhook_secrets").set({ previous: "[]" }).where(isOf(owner)).execute();
}

/** Whether the original secret is still some tenant's present one. */
export async function isOriginalSecretInUse(db: Queryable): Promise<boolean> {
  const heir = query(db).selectFrom("webhook_secrets").select("id").where("secret", "is", null);
  return (await heir.executeTakeFirst()) !== undefined;
}

/** A tenant needs no setting up, so its secret is made when it is first needed. */
async function readLive(db: Queryable, owner: SecretOwner, { lock = false } = {}): Promise<LiveSecrets> {
  const own = query(db)
    .selectFrom("webhook_secrets")
    .select(["secret", "previous", NOW.as("now")])
    .where(isOf(owner))
    .$if(lock, (row) => row.forUpdate());
  let row = await own.executeTakeFirst();
  if (!row) {
    if (owner === null) throw new Error("taskfleet.webhook_secrets has lost the deployment's row");
    await query(db)
      .insertInto("webhook_secrets")
      .values({ tenant: owner, secret: newSecret() })
      .onConflict((conflict) => conflict.column("tenant").doNothing())
      .execute();
    row = await own.executeTakeFirstOrThrow();
  }
  const now = Date.parse(row.now);
  const previous = row.previous.filter(({ endsAt }) => endsAt === null || Date.parse(endsAt) > now);
  return { secret: row.secret, previous, now };
}

const isOf = (owner: SecretOwner) => (owner === null ? sql<boolean>`tenant is null` : sql<boolean>`tenant = ${owner}`);

const newSecret = (): string => `whsec_${randomBytes(32).toString("base64")}`;
