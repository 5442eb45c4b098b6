import { z } from "zod";
import { defineTool, ToolError, type ToolContext } from "../../sdk/index.ts";
import { assertMayAccess, ownCustomer } from "./access.ts";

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

export async function findCustomer(id: number, { db, metadata }: ToolContext): Promise<Customer> {
  assertMayAccess(metadata, [id]);
  const { rows } = await db.query<{ customer: Customer }>(
    "select to_json(c) as customer from taskfleet_sample.customers c where id = $1::bigint",
    [id],
  );
  if (!rows[0]) throw new ToolError(`There is no customer with the ID ${id}.`, { code: "unknown_customer" });
  return rows[0].customer;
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
  async run({ status, limit, offset }, { db, metadata }) {
    const { rows } = await db.query<{ customers: Customer[]; total: number }>(
      `with matching as (
         select * from taskfleet_sample.customers
         where ($1::text is null or status = $1) and ($2::bigint is null or id = $2))
       select (select count(*)::int from matching) as total,
         array(select to_json(m) from matching m order by id limit $3 offset $4) as customers`,
      [status, ownCustomer(metadata), limit, offset],
    );
    return rows[0] ?? { customers: [], total: 0 };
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
    await context.db.query(
      `update taskfleet_sample.customers set name = coalesce($2, name), email = coalesce($3, email),
         phone = coalesce($4, phone), status = coalesce($5, status), updated_at = now()
       where id = $1::bigint`,
      [customer_id, data.name, data.email, data.phone, data.status],
    );
    return findCustomer(customer_id, context);
  },
});
