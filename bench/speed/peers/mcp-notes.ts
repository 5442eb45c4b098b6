import { serve } from "@hono/node-server";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import pg from "pg";
import { INSERT_NOTE, Note, NOTES_TABLE } from "../instant-model.ts";
import { databaseUrl } from "./serve.ts";

const pool = new pg.Pool({ connectionString: databaseUrl });
await pool.query(NOTES_TABLE);

const handler = createMcpHandler(() => {
  const server = new McpServer({ name: "notes", version: "1" });
  server.registerTool("add_note", { description: "Save a note", inputSchema: Note }, async ({ text }) => {
    const { rows } = await pool.query(INSERT_NOTE, [text]);
    return { content: [{ type: "text", text: JSON.stringify(rows[0]) }] };
  });
  return server;
});

serve({ fetch: (request) => handler.fetch(request), port: 0, hostname: "127.0.0.1" }, ({ port }) => {
  process.send?.(`http://127.0.0.1:${port}/mcp`);
});
process.once("disconnect", () => process.exit());
