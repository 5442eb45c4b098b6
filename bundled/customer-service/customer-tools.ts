import { sql, type Expression } from "kysely";
import { jsonArrayFrom } from "kysely/helpers/postgres";
import { z } from "zod";
import { defineTool, ToolError, type ToolContext } from "../../sdk/index.ts";
import { assertMayAccess, ownCustomer } from "./access.ts";
import type { Tables } from "./tables.ts";

export const CustomerId = z.int().positive();
const CustomerStatus = z.enum(["active", "disabled"]);
export const Customer = z.object({
  id: z.int(),
  name: z.string(),
  email: z.string(),
  phone: z.string().nullable(),
  status: CustomerStatus,
  created_at: z.string(),
  updated_at: z.string(),
});
export type Customer = z.infer<typeof Customer>;

export const paging = {
  input: { limit: z.int().min(1).max(200).default(50), offset: z.int().min(0).default(0) },
  output: { total: z.int().describe("How many match in all. If more than were returned, this is one page of them.") },
};

/** A model may give an id that is too large for an `integer`. As a `bigint` it finds no row, where it would be an error. */
function asBigint(id: number): Expression<number> {
  return sql`${id}::bigint`;
}

export async function findCustomer(id: number, { db, metadata }: ToolContext): Promise<Customer> {
  assertMayAccess(metadata, [id]);
  const customer = await db
    .kysely<Tables>()
    .selectFrom("taskfleet_sample.customers")
    .select(({ fn }) => [
      "id",
      "name",
      "email",
      "phone",
      "status",
      fn<string>("to_json", ["created_at"]).as("created_at"),
      fn<string>("to_json", ["updated_at"]).as("updated_at"),
    ])
    .where("id", "=", asBigint(id))
    .executeTakeFirst();
  if (!customer) throw new ToolError(`There is no customer with the ID ${id}.`, { code: "unknown_customer" });
  return customer;
}

export const getCustomer = defineTool({
  name: "get_customer",
  description: "Get one customer's record.",
  kind: "read",
  input: z.object({ customer_id: CustomerId }),
  output: Customer,
  run: ({ customer_id }, context) => findCustomer(customer_id, context),
});

export const listCustomers = defineTool({
  name: "list_customers",
  description: "List customers in order of id, a page at a time.",
  kind: "read",
  input: z.object({ status: CustomerStatus.optional(), ...paging.input }),
  output: z.object({ customers: z.array(Customer), ...paging.output }),
  run({ status, limit, offset }, { db, metadata }) {
    const own = ownCustomer(metadata);
    const kysely = db.kysely<Tables>();
    let matching = kysely.selectFrom("taskfleet_sample.customers").selectAll();
    if (status) matching = matching.where("status", "=", status);
    if (own !== undefined) matching = matching.where("id", "=", asBigint(own));

    // The page and the total come from one statement, so they agree even while customers are being added.
    return kysely
      .with("matching", () => matching)
      .selectFrom("matching")
      .select((eb) => [
        eb.cast<number>(eb.fn.countAll(), "integer").as("total"),
        jsonArrayFrom(eb.selectFrom("matching").selectAll().orderBy("id").limit(limit).offset(offset)).as("customers"),
      ])
      .executeTakeFirstOrThrow();
  },
});

export const Changes = z
  .strictObject({
    name: z.string().trim().min(1).max(200),
    email: z.email().max(254),
    phone: z.string().regex(/^\+?[\d(][\d ().-]{3,28}\d$/, "Expected a phone number"),
    status: CustomerStatus,
  })
  .partial();
export type Changes = z.infer<typeof Changes>;

export const updateCustomer = defineTool({
  name: "update_customer",
  description: "Change a customer's name, email, phone or status. Give only the fields that change.",
  kind: "write",
  input: z.object({
    customer_id: CustomerId,
    data: Changes.refine((data) => Object.keys(data).length > 0, "Give at least one field"),
  }),
  output: Customer,
  async run({ customer_id, data }, context) {
    assertMayAccess(context.metadata, [customer_id]);
    await context.db
      .kysely<Tables>()
      .updateTable("taskfleet_sample.customers")
      .set({ ...data, updated_at: sql`now()` })
      .where("id", "=", asBigint(customer_id))
      .execute();
    return findCustomer(customer_id, context);
  },
});
