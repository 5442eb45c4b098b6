import { sql } from "kysely";
import { jsonArrayFrom } from "kysely/helpers/postgres";
import { z } from "zod";
import { defineTool, type Database } from "../../sdk/index.ts";
import { assertMayAccess, ownCustomer } from "./access.ts";
import { Customer, CustomerId, findCustomer, paging } from "./customer-tools.ts";
import type { Tables } from "./tables.ts";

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

function findTickets(db: Database, filter: z.infer<typeof Filter>, order: "newest" | "urgent"): Promise<Tickets> {
  const { customer_ids, status, priority, limit, offset } = filter;
  const kysely = db.kysely<Tables>();
  let matching = kysely
    .selectFrom("taskfleet_sample.tickets as ticket")
    .innerJoin("taskfleet_sample.customers as customer", "customer.id", "ticket.customer_id")
    .selectAll("ticket")
    .select("customer.name as customer_name");
  if (customer_ids) matching = matching.where("customer_id", "=", sql<number>`any(${customer_ids}::bigint[])`);
  if (status) matching = matching.where("ticket.status", "=", status);
  if (priority) matching = matching.where("priority", "=", priority);

  // The page and the total come from one statement, so they agree even while tickets are being added.
  return kysely
    .with("matching", () => matching)
    .selectFrom("matching")
    .select((eb) => {
      const page = eb.selectFrom("matching").selectAll().limit(limit).offset(offset);
      const urgency = sql`array_position(array['high', 'medium', 'low'], priority)`;
      const sorted =
        order === "newest"
          ? page.orderBy("created_at", "desc").orderBy("id", "desc")
          : page.orderBy(urgency).orderBy("created_at").orderBy("id");
      return [eb.cast<number>(eb.fn.countAll(), "integer").as("total"), jsonArrayFrom(sorted).as("tickets")];
    })
    .executeTakeFirstOrThrow();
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
    const ticket = await context.db
      .kysely<Tables>()
      .insertInto("taskfleet_sample.tickets")
      .values({ customer_id, issue, priority })
      .returning(["id", "customer_id", "issue", "status", "priority"])
      .returning(({ fn }) => fn<string>("to_json", ["created_at"]).as("created_at"))
      .executeTakeFirstOrThrow();
    return { ...ticket, customer_name: name };
  },
});
