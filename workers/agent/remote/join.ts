import { setTimeout as sleep } from "node:timers/promises";
import type { AgentCard } from "@a2a-js/sdk";
import type { z } from "zod";
import { defineAgent, type Agent, type AgentInfo } from "../../../sdk/index.ts";
import type { RemoteAgent } from "../../../sdk/remote-agent.ts";
import { describeAgent, recordRemoteAgent } from "../../../shared/agents/index.ts";
import type { Queryable } from "../../../shared/db/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import type { Log } from "../../../shared/log.ts";
import { repeat } from "../../../shared/repeat.ts";
import { forgetRemoteTasks, takeOrphans, type Orphan } from "../../../shared/tasks/index.ts";
import { frames } from "../context/frame.ts";
import { cancel } from "./begin.ts";
import { createPeer, isRefusal, type Peer } from "./peer.ts";
import { relay } from "./relay.ts";

const CARD_RETRY_MS = 2_000;
const CARD_FRESH_MS = 60_000;
/** How long a worker's start waits for a card. The request itself goes on. */
const START_TIMEOUT_MS = 3_000;
const ORPHANS_EVERY_MS = 500;
const ORPHANS_AT_ONCE = 200;
/** About a day. */
const CANCEL_TRIES = 350;

export interface Joined {
  /** A function agent that relays each task. */
  agent: Agent;
  startDuties(): Promise<{ stop(): Promise<void> }>;
}

export function joinRemoteAgent(remote: RemoteAgent, db: Queryable, log: Log): Joined {
  const peer = createPeer(remote);
  function run(): Promise<unknown> {
    const frame = frames.getStore();
    if (!frame) throw new Error(`${remote.name} can run only for a task`);
    return relay(frame, db, peer);
  }
  return {
    agent: defineAgent<unknown, z.ZodType, z.ZodType>({ ...remote, run }),
    startDuties: () => startPeerDuties(db, log, peer),
  };
}

/** What a worker does for a remote agent apart from its tasks: it registers the card, and passes cancels on. */
async function startPeerDuties(db: Queryable, parentLog: Log, peer: Peer): Promise<{ stop(): Promise<void> }> {
  const log = parentLog.child({ agent: peer.agent.name });
  const stopping = new AbortController();
  let freshUntil = 0;
  let fault: string | undefined;

  async function registerCard(): Promise<void> {
    if (performance.now() < freshUntil) return;
    try {
      await recordRemoteAgent(db, describedBy(peer.agent, (await peer.readCard()).card));
      freshUntil = performance.now() + CARD_FRESH_MS;
      fault = undefined;
    } catch (error) {
      if (fault !== messageOf(error) && !stopping.signal.aborted) log.warn((fault = messageOf(error)));
    }
  }

  /** Whether nothing more is to be done about it. A refusal means that the remote task has ended, or is unknown. */
  async function settle({ taskId, remoteId, tries, over }: Orphan): Promise<boolean> {
    try {
      if (!over) await cancel((await peer.reach()).client, remoteId, stopping.signal);
      return true;
    } catch (error) {
      if (isRefusal(error)) return true;
      const last = tries >= CANCEL_TRIES;
      if (tries === 1 || last) log.warn({ err: error, taskId, remoteId, last }, "a remote task could not be canceled");
      return last;
    }
  }

  async function cancelOrphans(): Promise<void> {
    const orphans = await takeOrphans(db, peer.agent.name, ORPHANS_AT_ONCE);
    const settled = await Promise.all(orphans.map(async (orphan) => ((await settle(orphan)) ? [orphan.taskId] : [])));
    await forgetRemoteTasks(db, settled.flat());
  }

  await Promise.race([registerCard(), sleep(START_TIMEOUT_MS, undefined, { ref: false })]);
  const duties = [
    repeat("register a remote agent's card", CARD_RETRY_MS, log, registerCard),
    repeat("cancel remote tasks", ORPHANS_EVERY_MS, log, cancelOrphans),
  ];
  return {
    async stop() {
      stopping.abort();
      peer.close();
      await Promise.all(duties.map((duty) => duty.stop()));
    },
  };
}

function describedBy(agent: RemoteAgent, { description, skills }: AgentCard): AgentInfo {
  const abilities = [description, ...skills.map((skill) => skill.description)].filter(Boolean);
  return describeAgent({
    ...agent,
    description: agent.remote.description ?? [...new Set(abilities)].join(" "),
    examples: agent.examples ?? skills.flatMap(({ examples }) => examples),
    tags: agent.tags ?? [...new Set(skills.flatMap(({ tags }) => tags))],
  });
}
