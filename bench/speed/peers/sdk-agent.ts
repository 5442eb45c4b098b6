import { PostgresSaver } from "@langchain/langgraph-checkpoint-postgres";
import { MCPAdapter } from "@langchain/mcp-adapters";
import { createAgent } from "langchain";
import { z } from "zod";
import { InstantModel } from "../instant-model.ts";
import { databaseStore, serveA2a } from "./a2a-server.ts";
import { databaseUrl } from "./serve.ts";

const checkpointer = PostgresSaver.fromConnString(databaseUrl);
await checkpointer.setup();
const tools = await new MCPAdapter({
  prefixToolNameWithServerName: false,
  servers: { notes: { url: z.string().parse(process.env.MCP_URL) } },
}).listTools();
const agent = createAgent({ model: new InstantModel({}), tools, systemPrompt: "Save the note.", checkpointer });

serveA2a(databaseStore(), async (text, contextId) => {
  const config = { configurable: { thread_id: contextId }, durability: "sync" as const };
  const { messages } = await agent.invoke({ messages: [{ role: "user", content: text }] }, config);
  return messages.at(-1)?.text ?? "";
});
