/** One question, and the call that answers it. */
export interface Lookup {
  text: string;
  tool: string;
  arguments: Record<string, unknown>;
}

export const TURNS = 20;

/** The sample data has seven tickets, which is no help desk. */
export const MORE_TICKETS = `
  insert into taskfleet_sample.tickets (customer_id, issue, status, priority)
  select 1 + n % 5,
    (array['Cannot sign in on', 'Charged twice for', 'Export fails on', 'No receipt for'])[1 + n % 4] || ' order ' || 7000 + n,
    (array['open', 'in_progress', 'resolved'])[1 + n % 3], (array['low', 'medium', 'high'])[1 + n / 3 % 3]
  from generate_series(1, 120) n`;

const inDays = (days: number) => new Date(Date.now() + days * 86_400_000).toISOString().slice(0, 10);

const helpDesk: Lookup[] = [
  ...["open", "in_progress", "resolved"].flatMap((status) =>
    ["high", "medium", "low"].map((priority) => ({
      text: `Which ${priority} priority tickets are ${status}?`,
      tool: "list_tickets",
      arguments: { status, priority },
    })),
  ),
  ...[1, 2, 3, 4, 5].map((id) => ({
    text: `Show the history of customer ${id}`,
    tool: "get_customer_history",
    arguments: { customer_id: id },
  })),
  { text: "List the active customers", tool: "list_customers", arguments: { status: "active" } },
];

const trip: Lookup[] = ["Shanghai", "London", "New York", "Chengdu", "Shenzhen"].flatMap((city) => [
  {
    text: `What is the weather in ${city} this week?`,
    tool: "query_weather",
    arguments: { city, start_date: inDays(0), end_date: inDays(6) },
  },
  {
    text: `Find flights from Beijing to ${city} in three days`,
    tool: "search_flights",
    arguments: { origin: "Beijing", destination: city, date: inDays(3) },
  },
  { text: `And hotels in ${city}?`, tool: "search_hotels", arguments: { city, check_in: inDays(3) } },
]);

const sql = (text: string, query: string): Lookup => ({ text, tool: "sql_query_tool", arguments: { sql: query } });
const analysis: Lookup[] = ["region", "product", "month"].flatMap((column, index) => [
  sql(`Total the sales by ${column}`, `select ${column}, sum(amount) from sales group by 1 order by 1`),
  sql(`Show the sales behind that`, `select * from sales order by ${column}, id`),
  sql(`Which tickets came next?`, `select id, issue, status from tickets order by id limit 30 offset ${30 * index}`),
  ...[
    ["refund policy", "travel expenses"],
    ["sales regions", "discounts"],
    ["approval", "product prices"],
  ]
    .slice(index, index + 1)
    .flat()
    .map((query) => ({
      text: `What do our documents say on ${query}?`,
      tool: "knowledge_rag_tool",
      arguments: { query },
    })),
]);

/** Fifteen lookups each. Every fourth turn looks back instead, which makes twenty. */
export const conversations: Record<string, Lookup[]> = { "help-desk": helpDesk, trip, analysis };
