import { z } from "zod";
import { defineTool, ToolError } from "../../../../sdk/index.ts";
import type { Tables } from "../../tables.ts";
import { isSyntaxError, MAX_SQL_LENGTH, Table, tableOf, withSession, type Session } from "./session.ts";

const Command = z.enum(["INSERT", "UPDATE", "DELETE", "MERGE"]);
const Change = Table.extend({ command: Command, row_count: z.int().describe("How many rows were changed") });
const ONLY_DML = "This tool runs one INSERT, UPDATE, DELETE or MERGE, and nothing was changed";

/**
 * The statement runs under a restricted login, which cannot write the ledger, so this cannot be a `write` tool. Instead
 * the change commits in one transaction with its outcome in `sql_receipts`. A repeat of the call finds that outcome,
 * and returns it without running the statement again.
 */
export const sqlChange = defineTool({
  name: "sql_execute_dml",
  description: "Run one PostgreSQL INSERT, UPDATE or DELETE on the business tables, once a person approves it. No DDL.",
  kind: "external",
  idempotent: true,
  input: z.object({ sql: z.string().trim().min(1).max(MAX_SQL_LENGTH) }),
  output: Change,
  approval: { summary: ({ sql }) => `Run this SQL: ${sql}` },
  async run({ sql }, context) {
    const db = context.db.kysely<Tables>();
    // The update changes nothing. It is there so that a repeat of the call gets the first try's nonce back.
    const { nonce } = await db
      .insertInto("taskfleet_sample.sql_receipts")
      .values({ key: context.idempotencyKey })
      .onConflict((conflict) => conflict.column("key").doUpdateSet((eb) => ({ key: eb.ref("excluded.key") })))
      .returning("nonce")
      .executeTakeFirstOrThrow();
    try {
      return await withSession("writer", context, (session) => changeOnce(session, sql, nonce));
    } catch (error) {
      // The change may have committed, and only the reply been lost. `claim_change` locks the receipt, so it waits for
      // that transaction to end, and finds an outcome only if it committed.
      const { outcome } = await db
        .selectNoFrom((eb) => eb.fn("taskfleet_sample.claim_change", [eb.val(nonce)]).as("outcome"))
        .executeTakeFirstOrThrow();
      if (!outcome) throw error;
      return Change.parse(outcome);
    }
  },
});

async function changeOnce({ client, runOne }: Session, sql: string, nonce: string): Promise<z.infer<typeof Change>> {
  const claim = "select taskfleet_sample.claim_change($1) as outcome";
  const earlier = (await client.query<{ outcome: unknown }>(claim, [nonce])).rows[0]?.outcome;
  if (earlier) return Change.parse(earlier);

  // COMMIT, SET, DO, CALL and DDL cannot be prepared. SELECT INTO can, and is undone below.
  await runOne(`prepare change as ${sql}`).catch((error: unknown) => {
    throw isSyntaxError(error) ? new ToolError(`${error.message}. ${ONLY_DML}`, { code: "sql_error" }) : error;
  });
  const result = await runOne("execute change");
  const command = Command.safeParse(result.command).data;
  if (!command) throw new ToolError(ONLY_DML, { code: "sql_error" });

  const change = { command, row_count: result.rowCount ?? 0, ...tableOf(result) };
  // The statement may have changed a setting, such as synchronous_commit.
  await client.query("reset all; set local idle_in_transaction_session_timeout = 10000");
  await client.query("select taskfleet_sample.record_change($1, $2)", [nonce, JSON.stringify(change)]);
  await client.query("commit");
  return change;
}
