import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import { createServer as createHttp2Server } from "node:http2";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { expect, test } from "vitest";
import { createLog } from "../../shared/log.ts";
import { startSpanExport } from "../../shared/observability/export/otlp.ts";
import { readSettings } from "../../shared/settings/index.ts";

const traceId = "4bf92f3577b34da6a3ce929d0e0e4736";

test.each([
  ["http/protobuf", createServer(), "/v1/traces"],
  ["grpc", createHttp2Server(), "/opentelemetry.proto.collector.trace.v1.TraceService/Export"],
])("a process that stops sends its last spans over %s", async (protocol, server, path) => {
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { otlp } = readSettings({
    OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    OTEL_EXPORTER_OTLP_PROTOCOL: protocol,
  });
  const spans = await startSpanExport(otlp!, "test", createLog("silent"));
  const place = { traceId, taskId: "t", id: "t/1/1", parent: "t/1", startedAt: 1, endedAt: 2 };
  spans.add({ ...place, kind: "model", agent: "clerk", model: "openai:small", inputTokens: 3, costUsd: 0.5 });
  const stopped = spans.stop();

  const [request, response] = await once(server, "request");
  const body = await buffer(request as IncomingMessage);
  response.end();
  await stopped;
  server.close();
  expect(request.url).toBe(path);
  for (const part of [Buffer.from(traceId, "hex"), "chat small", "gen_ai.usage.input_tokens", "taskfleet.cost_usd"]) {
    expect(body.includes(part)).toBe(true);
  }
});
