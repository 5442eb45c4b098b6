import type { Budget } from "../../../sdk/agent.ts";
import type { Account, Calls, TaskRow } from "./task.ts";
import { endTask } from "./state-machine.ts";
import type { Tree } from "./tree.ts";
import { addCost } from "./usage.ts";

// A budget covers a task and its descendants. It is spent under the tree's lock and before the call is made, so neither
// parallel children nor a crash can get a call that was not paid for.

/** What a run must know of the budgets that cover it. */
export interface RunBudget {
  timeLeftMs: number;
  /** One of them is in money, so the run may call only models whose price is known. */
  limitsCost: boolean;
}

type Payer = TaskRow & { account: Account };

const pays = (task: TaskRow): task is Payer => task.account !== null && task.phase !== "ended";

/** The tasks whose budgets a task spends, the root first. */
function payersFor(tree: Tree, task: TaskRow): Payer[] {
  return tree.lineage(task.id).filter(pays).reverse();
}

/**
 * At a claim: puts a task under its agent's budget, as well as any that it brought with a handoff. Gives null if no
 * budget covers it.
 */
export function openAccounts(tree: Tree, task: TaskRow, budget: Budget | undefined): RunBudget | null {
  if (budget) {
    const account: Account = task.account ?? {
      limits: {},
      modelCalls: 0,
      toolCalls: 0,
      timeMs: 0,
      timedUntil: tree.now,
    };
    const limits = tighter(account.limits, budget);
    const opensCost = limits.costUsd !== undefined && account.costUsd === undefined;
    tree.update(task, { account: { ...account, limits, ...(opensCost && { costUsd: task.usage.costUsd ?? 0 }) } });
  }
  const payers = payersFor(tree, task);
  for (const payer of payers) tree.update(payer, { account: { ...payer.account, timedUntil: tree.now } });
  const timesLeft = payers.map(({ account }) => (account.limits.timeMs ?? Infinity) - account.timeMs);
  const limitsCost = payers.some(({ account }) => account.limits.costUsd !== undefined);
  return payers.length > 0 ? { timeLeftMs: Math.min(...timesLeft), limitsCost } : null;
}

function tighter(one: Budget, other: Budget): Budget {
  const least = (name: keyof Budget) =>
    one[name] && other[name] ? Math.min(one[name], other[name]) : (one[name] ?? other[name]);
  return {
    modelCalls: least("modelCalls"),
    tokens: least("tokens"),
    costUsd: least("costUsd"),
    toolCalls: least("toolCalls"),
    timeMs: least("timeMs"),
  };
}

/** Pays for calls that a task is about to make. If a budget cannot, its task fails, which ends this one too. */
export function payFor(tree: Tree, task: TaskRow, { modelCalls = 0, toolCalls = 0 }: Partial<Calls>): boolean {
  const payers = payersFor(tree, task);
  for (const payer of payers) {
    const { account, usage } = payer;
    const { limits } = account;
    const over = (name: keyof Calls, more: number) => more > 0 && account[name] + more > (limits[name] ?? Infinity);
    if (over("modelCalls", modelCalls)) return overdraw(tree, payer, "modelCalls");
    if (over("toolCalls", toolCalls)) return overdraw(tree, payer, "toolCalls");
    if (modelCalls <= 0) continue;
    // What a reply costs is known only afterwards, so these budgets stop the next call.
    if (usage.inputTokens + usage.outputTokens >= (limits.tokens ?? Infinity)) return overdraw(tree, payer, "tokens");
    if (account.costUsd === null) return loseCount(tree, payer);
    if ((account.costUsd ?? 0) >= (limits.costUsd ?? Infinity)) return overdraw(tree, payer, "costUsd");
  }
  for (const payer of payers) {
    const { account } = payer;
    const paid = { modelCalls: account.modelCalls + modelCalls, toolCalls: account.toolCalls + toolCalls };
    tree.update(payer, { account: { ...account, ...paid } });
  }
  return true;
}

/** Adds what a task's replies have cost to each budget in money that covers it. */
export function countCost(tree: Tree, task: TaskRow, costUsd: number | null): void {
  if (costUsd === 0) return;
  for (const payer of payersFor(tree, task)) {
    const { account } = payer;
    if (account.costUsd !== undefined)
      tree.update(payer, { account: { ...account, costUsd: addCost(account.costUsd, costUsd) } });
  }
}

/**
 * A budget has one clock, which runs while any task under it holds a lease that has not expired. Only a change to one
 * of those tasks can start or stop it, and such a change has loaded the budget's task.
 */
export function countTime(tree: Tree): void {
  for (const payer of timed(tree)) {
    const expiresAt = lastExpiryUnder(tree, payer);
    if (expiresAt === undefined) continue;
    const { account } = payer;
    const ranMs = Math.max(0, Math.min(0, tree.until(expiresAt)) - tree.until(account.timedUntil));
    tree.update(payer, { account: { ...account, timeMs: account.timeMs + ranMs, timedUntil: tree.now } });
  }
}

/** When the last lease under a budget expires. Any time that is still to come does as well, and saves a read. */
function lastExpiryUnder(tree: Tree, payer: Payer): string | undefined {
  const loaded = [...tree.leases.values()].filter(({ taskId }) => tree.lineage(taskId).includes(payer));
  const times = loaded.map(({ expiresAt }) => expiresAt);
  const needsRest = payer.children > 0 && times.every((time) => tree.until(time) <= 0);
  const rest = needsRest ? tree.stored.lastExpiryBelow(payer.rootId, payer.id) : null;
  return [...times, ...(rest === null ? [] : [rest])].sort((a, b) => tree.until(b) - tree.until(a))[0];
}

export function enforceTime(tree: Tree): void {
  for (const payer of timed(tree)) {
    const { timeMs, limits } = payer.account;
    if (payer.phase !== "ended" && timeMs >= (limits.timeMs ?? Infinity)) overdraw(tree, payer, "timeMs");
  }
}

/** Parents come before their children. */
function timed(tree: Tree): Payer[] {
  return tree
    .openTasks()
    .filter(pays)
    .filter(({ account }) => account.limits.timeMs !== undefined);
}

function loseCount(tree: Tree, payer: Payer): false {
  const message =
    "The task has a budget in money, and a model did not report the tokens of a reply, so its cost is unknown. " +
    "Have the model's server report usage, or limit modelCalls instead.";
  endTask(tree, payer, { state: "failed", error: { code: "price_unknown", message } });
  return false;
}

function overdraw(tree: Tree, payer: Payer, name: keyof Budget): false {
  const message = `The task used up its budget: ${name} is ${payer.account.limits[name]}`;
  endTask(tree, payer, { state: "failed", error: { code: "budget_exceeded", message } });
  return false;
}
