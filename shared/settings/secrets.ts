import type { Secrets } from "../../sdk/mcp-server.ts";

export function withoutUnset(secrets: Secrets = {}): Record<string, string> {
  const entries = Object.entries(secrets);
  return Object.fromEntries(entries.flatMap(([name, value]) => (value === undefined ? [] : [[name, value]])));
}
