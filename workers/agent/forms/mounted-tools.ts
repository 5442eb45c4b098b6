import type { Agent } from "../../../sdk/index.ts";
import { fingerprint } from "../../../shared/db/index.ts";
import { asListed, isMounted } from "../../../shared/tools/index.ts";
import type { Run } from "../run.ts";

/**
 * A model must be shown a mounted tool as its server lists it. A worker never connects to that server, so it reads
 * what the tool service has registered, and builds the agent again when that changes.
 */
export function withListedTools<Form extends Agent, Result>(
  agent: Form,
  build: (agent: Form) => (run: Run) => Promise<Result>,
): (run: Run) => Promise<Result> {
  const { tools = [] } = agent;
  let built = { from: "", execute: build(agent) };
  if (!tools.some(isMounted)) return built.execute;

  return async (run) => {
    const registered = await run.read(run.runtime.registry.tools());
    const listings = tools.map((tool) => registered.find(({ name }) => name === tool.name));
    const from = fingerprint(listings);
    if (from !== built.from) {
      const listed = tools.map((tool, at) => (isMounted(tool) && listings[at] ? asListed(tool, listings[at]) : tool));
      built = { from, execute: build({ ...agent, tools: listed }) };
    }
    return built.execute(run);
  };
}
