import type { Message, Metadata } from "../../../sdk/client/schemas.ts";
import type { AgentCode } from "../../agents/index.ts";
import type { Subscriber } from "../../webhooks/index.ts";
import type { LeaseRow, MapItem, OpenWait, TaskRow, WaitRow, WaitState } from "./task.ts";

// What a change knows of Postgres. It begins with a snapshot, whose size does not depend on the tree's. The few changes
// that need more ask for just that. All of it is read under the context's lock, and is the state before the change.

export interface TreePart {
  tasks: TaskRow[];
  leases: LeaseRow[];
  waits: OpenWait[];
}

/** The tasks that the change names, and their ancestors. Of each one's open waits it has the oldest of each kind. */
export interface TreeSnapshot extends TreePart {
  now: string;
  /** Names the transaction that last wrote the root's row. Null if there is no root. */
  version: string | null;
  /** Null until the context has a task. */
  context: { owner: string | null } | null;
  /** The length of the context's transcript. */
  turns: number;
  /** The root of another tree of the context: the one that has its turn to run, or else the first in line. */
  otherRoot: TaskRow | null;
  /** One for each task that the change is to claim. */
  claims: ClaimFacts[];
  /** With claims: the root's metadata, if that is small. */
  metadata: Metadata | null;
  pausedAgents: string[];
  /** The webhooks of the tree's tasks, and the standing ones. */
  subscribers: Subscriber[];
}

export interface ClaimFacts {
  id: string;
  /** Null unless it is small. */
  input: Message | null;
  /** The code that live workers have for the task's agent, if the task has run before. */
  liveCode: AgentCode[];
}

/** An approval as a change finds it. It may belong to another tree, or to none. */
export interface StoredApproval {
  id: string;
  taskId: string | null;
  state: WaitState;
  expiresAt: string | null;
  remindAt: string | null;
  /** Whether a task that is still open waits for it. */
  awaited: boolean;
}

/**
 * What a change may ask beyond its snapshot. A question that the store cannot answer yet throws. The store then reads
 * the answer and runs the change again, so the model needs no I/O. `except` lists ids of which the change knows better.
 */
export interface Stored {
  input(taskId: string): Message;
  metadata(rootId: string): Metadata;
  approval(scope: string, key: string): StoredApproval | null;
  /** A wait that an open task of this tree has. */
  openWait(rootId: string, id: string): WaitRow | null;
  countOpenWaits(ids: string[]): number;
  /** The oldest wait for a person that is a task's own, or that one of its children shows. */
  nextForPerson(taskId: string, except: string[]): string | null;
  /** As in a snapshot. */
  lineage(taskId: string): TreePart;
  /** A task's open descendants, and all the open waits of it and of them. */
  subtree(taskId: string): TreePart;
  /** A task's open descendants, apart from those under a map of it or of them. It stops counting at `limit`. */
  countDelegated(taskId: string, except: string[], limit: number): number;
  /** Whether a child of the tree is ready, delayed or running. */
  hasActiveChild(rootId: string, except: string[]): boolean;
  /** The children that are ready or delayed, in a tree that has waited for its turn. */
  childrenToRun(rootId: string): TaskRow[];
  /** A map's next stored items, from a place on. */
  mapItems(rootId: string, mapId: string, first: number, count: number): MapItem[];
  /** The children of a map that completed in the trees which this one retries. */
  completedItems(mapId: string): [place: number, scope: string][];
  /** When the last lease of a task's descendants expires. */
  lastExpiryBelow(rootId: string, taskId: string): string | null;
}
