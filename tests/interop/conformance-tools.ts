import { createMcpHandler, Server, type CallToolResult, type Tool } from "@modelcontextprotocol/server";
import { z } from "zod";
import { defineMcpServer, defineTool, ToolError } from "../../sdk/index.ts";
import { listen } from "../../shared/http/index.ts";

// The tools that the conformance scenarios call. A tool of our own returns data, so those that must return an image or
// the like are mounted, from a server that is started here.

const own = { kind: "read" as const, input: z.object({}), output: z.object({ text: z.string() }) };
const ownTools = [
  defineTool({ ...own, name: "test_simple_text", description: "Gives text", run: () => ({ text: "Some text" }) }),
  defineTool({
    ...own,
    name: "test_error_handling",
    description: "Fails",
    run: () => Promise.reject(new ToolError("This tool always fails")),
  }),
  defineTool({ ...own, name: "test_logging_tool", description: "Must log nothing unasked", run: () => ({ text: "" }) }),
  defineTool({
    ...own,
    name: "test_custom_header",
    description: "Asks for an argument in a header too, which the service must check or not ask for",
    input: z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) }),
    run: ({ region }) => ({ text: region }),
  }),
];

const bytes = Buffer.from("Any bytes will do").toString("base64");
const image = { type: "image", data: bytes, mimeType: "image/png" } as const;
const resource = {
  type: "resource",
  resource: { uri: "test://note", mimeType: "text/plain", text: "A note" },
} as const;
const contents: Record<string, CallToolResult["content"]> = {
  test_image_content: [image],
  test_audio_content: [{ type: "audio", data: bytes, mimeType: "audio/wav" }],
  test_embedded_resource: [resource],
  test_multiple_content_types: [{ type: "text", text: "Two more follow" }, image, resource],
};

const text = { type: "string" };
const richSchema = {
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object" as const,
  $defs: { address: { $anchor: "addressDef", type: "object", properties: { street: text, city: text } } },
  properties: { name: text, address: { $ref: "#/$defs/address" }, contactMethod: text, phone: text, email: text },
  allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
  if: { properties: { contactMethod: { const: "phone" } }, required: ["contactMethod"] },
  // oxlint-disable-next-line unicorn/no-thenable -- JSON Schema's keyword
  then: { required: ["phone"] },
  else: { required: ["email"] },
  additionalProperties: false,
};

export async function startConformanceTools() {
  const listed: Tool[] = [
    ...Object.keys(contents).map((name) => ({ name, inputSchema: { type: "object" as const } })),
    { name: "json_schema_2020_12_tool", inputSchema: richSchema },
  ];
  const handler = createMcpHandler(
    () => {
      const server = new Server({ name: "media", version: "1" }, { capabilities: { tools: {} } });
      server.setRequestHandler("tools/list", () => ({ tools: listed }));
      server.setRequestHandler("tools/call", ({ params }) => ({ content: contents[params.name] ?? [] }));
      return server;
    },
    // So that mounting a server of the newer revision alone is tried too.
    { legacy: "reject" },
  );
  const listener = await listen((request) => handler.fetch(request), { host: "127.0.0.1", port: 0, setting: "" });
  const media = defineMcpServer({ name: "media", url: listener.url });
  return { tools: [...ownTools, ...listed.map(({ name }) => media.tool(name))], stop: () => listener.close(0) };
}
