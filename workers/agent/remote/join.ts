import type { Agent } from "../../../sdk/index.ts";
import type { RemoteAgent } from "../../../sdk/remote-agent.ts";
import type { Runtime } from "../runtime.ts";
import { startPeerDuties } from "./duties.ts";
import { createPeer } from "./peer.ts";
import { relay } from "./relay.ts";

export interface Joined {
  /** A function agent that relays each task. */
  agent: Agent;
  startDuties(): Promise<{ stop(): Promise<void> }>;
}

export function joinRemoteAgent(remote: RemoteAgent, { db, log, frames }: Runtime): Joined {
  const peer = createPeer(remote);
  function run(): Promise<string> {
    const frame = frames.getStore();
    if (!frame) throw new Error(`${remote.name} can run only for a task`);
    return relay(frame, peer);
  }
  return { agent: { ...remote, run }, startDuties: () => startPeerDuties(db, log, peer) };
}
