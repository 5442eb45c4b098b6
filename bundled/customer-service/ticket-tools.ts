import { z } from "zod";
import { defineTool, type Database } from "../../sdk/index.ts";
import { assertMayAccess, ownCustomer } from "./access.ts";
import { Customer, CustomerId, findCustomer, paging } from "./customer-tools.ts";

const Priority = z.enum(["low", "medium", "high"]);
const TicketStatus = z.enum(["open", "in_progress", "resolved"]);
const Ticket = z.object({
  id: z.int(),
  customer_id: z.int(),
  customer_name: z.string(),
  issue: z.string(),
  status: TicketStatus,
  priority: Priority,
  created_at: z.string(),
});
export type Ticket = z.infer<typeof Ticket>;
const Tickets = z.object({ tickets: z.array(Ticket), ...paging.output });
export type Tickets = z.infer<typeof Tickets>;

const Filter = z.object({
  customer_ids: z.array(CustomerId).max(200).optional().describe("Default: every customer"),
  status: TicketStatus.optional(),
  priority: Priority.optional(),
  ...paging.input,
});

const orders = {
  newest: "created_at desc, id desc",
  urgent: "array_position(array['high', 'medium', 'low'], priority), created_at, id",
};

async function findTickets(db: Database, filter: z.infer<typeof Filter>, order: keyof typeof orders): Promise<Tickets> {
  const { rows } = await db.query<Tickets>(
    `with matching as (
       select t.*, c.name as customer_name
       from taskfleet_sample.tickets t join taskfleet_sample.customers c on c.id = t.customer_id
       where ($1::bigint[] is null or customer_id = any($1))
         and ($2::text is null or t.status = $2) and ($3::text is null or priority = $3))
     select (select count(*)::int from matching) as total,
       array(select to_json(m) from matching m order by ${orders[order]} limit $4 offset $5) as tickets`,
    [filter.customer_ids, filter.status, filter.priority, filter.limit, filter.offset],
  );
  return rows[0] ?? { tickets: [], total: 0 };
}

export const listTickets = defineTool({
  name: "list_tickets",
  description: "List tickets, highest priority first, a page at a time. One call covers many customers.",
  kind: "read",
  input: Filter,
  output: Tickets,
  run(filter, { db, metadata }) {
    assertMayAccess(metadata, filter.customer_ids ?? []);
    const own = ownCustomer(metadata);
    const customer_ids = filter.customer_ids ?? (own === undefined ? undefined : [own]);
    return findTickets(db, { ...filter, customer_ids }, "urgent");
  },
});

export const getCustomerHistory = defineTool({
  name: "get_customer_history",
  description: "Get one customer and their tickets, newest first, a page at a time.",
  kind: "read",
  input: z.object({ customer_id: CustomerId, ...paging.input }),
  output: Tickets.extend({ customer: Customer }),
  async run({ customer_id, ...page }, context) {
    const customer = await findCustomer(customer_id, context);
    return { customer, ...(await findTickets(context.db, { customer_ids: [customer_id], ...page }, "newest")) };
  },
});

export const createTicket = defineTool({
  name: "create_ticket",
  description: "Open a support ticket for a customer.",
  kind: "write",
  input: z.object({
    customer_id: CustomerId,
    issue: z.string().trim().min(1).max(2000),
    priority: Priority,
  }),
  output: Ticket,
  async run({ customer_id, issue, priority }, context) {
    const { name } = await findCustomer(customer_id, context);
    const { rows } = await context.db.query<{ ticket: object }>(
      `insert into taskfleet_sample.tickets as t (customer_id, issue, priority) values ($1, $2, $3)
       returning to_json(t) as ticket`,
      [customer_id, issue, priority],
    );
    return Ticket.parse({ ...rows[0]?.ticket, customer_name: name });
  },
});
