import { v7 } from "uuid";
import type { Failure, Message } from "../../../sdk/client/schemas.ts";
import { derivedId } from "../../db/index.ts";
import { addChild, isActive, resolveWait } from "./state-machine.ts";
import type { MapItem, OpenMap, TaskRow } from "./task.ts";
import type { Tree } from "./tree.ts";
import { deleteMapItems, insertMapItems } from "./writes.ts";

// A map is one wait of its task, however many items it has. Its children have no waits of their own: the map counts
// them in its task's row, which every change to one of them loads anyway. So a child that ends costs the same in a map
// of any size, and the task is woken only by the last.
//
// After every change, a map that has items left also has `concurrency` children that are queued or running. So no item
// depends on a later look by anybody, and a tree in which no task can run is truly at rest.

/** Ending a task is one change, which loads all that is open below it. This bounds that. */
const MAX_MAPPED = 25_000;

/** A map as the run that met it describes it. */
export interface NewMap {
  key: string;
  request: { agent: string };
  concurrency: number;
  items: { input: Message; fingerprint: string }[];
}

/** It follows from the call, so a retry's map finds the children that the failed task's had. */
function mapIdOf({ scope }: TaskRow, { key }: NewMap): string {
  return derivedId(scope, `map/${key}`);
}

/** A child that a retry starts again for the same request repeats none of its effects. */
function scopeOf(mapId: string, place: number, fingerprint: string): string {
  return derivedId(mapId, `${place}/${fingerprint}`);
}

function completedBefore(tree: Tree, task: TaskRow, map: NewMap): [place: number, scope: string][] {
  return tree.root.retryOf === null ? [] : tree.stored.completedItems(mapIdOf(task, map));
}

/** How many children a new map will start. */
export function countToStart(tree: Tree, task: TaskRow, map: NewMap): number {
  return Math.max(0, map.items.length - completedBefore(tree, task, map).length);
}

/** A retry may change the requests that did not complete. Another in the place of one that did would do its work again. */
export function changedItem(tree: Tree, task: TaskRow, map: NewMap): Failure | undefined {
  const id = mapIdOf(task, map);
  const [place] =
    completedBefore(tree, task, map).find(
      ([each, scope]) => scope !== scopeOf(id, each, map.items[each]?.fingerprint ?? ""),
    ) ?? [];
  if (place === undefined) return undefined;
  const message =
    `Request ${place} of the map "${map.key}" has completed, but the code now gives another in its place, or none. ` +
    "Make the list inside ctx.step(), so that it is the same in every run";
  return { code: "replay_diverged", message };
}

/** Why a task that has a map, or is under one, may not add so many tasks to its tree. */
export function mappedBreach(tree: Tree, more: number): string | undefined {
  if (countMapped(tree) + more <= MAX_MAPPED) return undefined;
  const most = MAX_MAPPED.toLocaleString("en");
  return `The maps of a tree may have ${most} tasks open or still to start, with those that their children delegate`;
}

/** Its first children are started at the end of the change, if its task is still open then. */
export function openMap(tree: Tree, task: TaskRow, map: NewMap, addWait: (mapId: string) => string): void {
  const id = mapIdOf(task, map);
  const completed = new Set(completedBefore(tree, task, map).map(([place]) => place));
  const items = map.items.map((item, place) => ({ ...item, place })).filter(({ place }) => !completed.has(place));
  const opened: OpenMap = {
    id,
    waitId: addWait(id),
    agent: map.request.agent,
    concurrency: map.concurrency,
    size: map.items.length,
    next: 0,
    unstarted: items.length,
    open: 0,
    active: 0,
    failed: 0,
  };
  tree.newMapItems.set(id, items);
  tree.update(task, { maps: [...(task.maps ?? []), opened], children: task.children + 1 });
}

/** Counts what the change has done to the children of maps, fills the places that are free, and ends each map that is done. */
export function advanceMaps(tree: Tree): void {
  const root = tree.tasks.get(tree.ref.rootId);
  if (!root || root.mapped + tree.newMapItems.size === 0) return;
  for (const task of tree.openTasks()) {
    if (!task.maps) continue;
    const maps = task.maps.map((map) => startItems(tree, task, recount(tree, task, map)));
    for (const { waitId, open, failed } of maps) {
      if (open > 0) continue;
      resolveWait(tree, { id: waitId, kind: "map", taskId: task.id }, failed > 0 ? "failed" : "completed", null);
    }
    const left = maps.filter(({ open }) => open > 0);
    if (maps.some((map, place) => map !== task.maps?.[place] || map.open === 0)) {
      tree.update(task, { maps: left.length > 0 ? left : null });
    }
  }
  const mapped = countMapped(tree);
  if (mapped !== root.mapped) tree.update(root, { mapped });
}

function recount(tree: Tree, parent: TaskRow, map: OpenMap): OpenMap {
  let { open, active, failed } = map;
  for (const child of tree.mapChildrenOf(parent)) {
    const before = tree.asStored(child);
    if (child.mapId !== map.id || !before || before.phase === "ended") continue;
    active += Number(isActive(child)) - Number(isActive(before));
    if (child.phase !== "ended") continue;
    open--;
    if (child.state !== "completed") failed++;
  }
  return open === map.open && active === map.active ? map : { ...map, open, active, failed };
}

function startItems(tree: Tree, parent: TaskRow, map: OpenMap): OpenMap {
  const count = Math.min(map.unstarted, map.concurrency - map.active);
  if (count <= 0) return map;
  const items = takeItems(tree, map, count);
  for (const { place, fingerprint, input } of items) {
    const origin = { id: v7(), entryAgent: map.agent, mapId: map.id, mapPlace: place };
    addChild(tree, parent, { ...origin, scope: scopeOf(map.id, place, fingerprint) }, input);
  }
  const last = items[count - 1];
  if (!last) throw new Error(`The map ${map.id} of task ${parent.id} lacks some of its stored requests`);
  const counts = { unstarted: map.unstarted - count, open: map.open + count, active: map.active + count };
  return { ...map, ...counts, next: last.place + 1 };
}

/** Gives a map's next items, and leaves the rest stored. */
function takeItems(tree: Tree, { id: mapId, next }: OpenMap, count: number): MapItem[] {
  const { rootId, tenant } = tree.ref;
  const unstored = tree.newMapItems.get(mapId);
  if (unstored) {
    if (unstored.length > count) tree.write(insertMapItems({ rootId, mapId, tenant, items: unstored.slice(count) }));
    return unstored.slice(0, count);
  }
  const items = tree.stored.mapItems(rootId, mapId, next, count);
  tree.write(deleteMapItems({ rootId, mapId, first: next, last: items.at(-1)?.place ?? next }));
  return items;
}

/** The root's `mapped`, with what the change has done so far. */
function countMapped(tree: Tree): number {
  let { mapped } = tree.root;
  for (const task of tree.tasks.values()) {
    const isUnderMap = tree.lineage(task.id).some(({ mapId }) => mapId !== null);
    const shareOf = (row: TaskRow | undefined): number =>
      Number(isUnderMap && row !== undefined && row.phase !== "ended") +
      (row?.maps ?? []).reduce((sum, { unstarted }) => sum + unstarted, 0);
    mapped += shareOf(task) - shareOf(tree.asStored(task));
  }
  return mapped;
}
