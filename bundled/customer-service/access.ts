import { z } from "zod";
import { ToolError, type Metadata } from "../../sdk/index.ts";

const CustomerId = z
  .union([
    z.number(),
    z
      .string()
      .regex(/^\s*\d+\s*$/)
      .transform(Number),
  ])
  .pipe(z.int().positive());

/**
 * The one customer whose rows the caller may see. An invalid `customerId` throws, since ignoring it would open every
 * customer's rows.
 */
export function ownCustomer({ customerId }: Metadata): number | undefined {
  if (customerId === undefined) return undefined;
  const id = CustomerId.safeParse(customerId).data;
  if (id !== undefined) return id;
  throw new ToolError(`metadata.customerId must be a whole number above 0, but is ${JSON.stringify(customerId)}.`, {
    code: "invalid_metadata",
  });
}

export function assertMayAccess(metadata: Metadata, ids: number[]): void {
  const own = ownCustomer(metadata);
  if (own === undefined || ids.every((id) => id === own)) return;
  throw new ToolError(`This conversation has access to customer ${own} only.`, { code: "other_customer" });
}

/** Tells a model whose account "my account" is. */
export function whoIsAsking({ customerId }: Metadata): string {
  const id = CustomerId.safeParse(customerId).data;
  return id === undefined
    ? `"My account" is the customer id given in the conversation. Never guess an id.`
    : `The user is customer ${id}.`;
}
