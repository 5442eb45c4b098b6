import { column, columnName, table } from "../db/index.ts";

const { text, time, uuid, orNull, withDefault } = column;
const count = withDefault(column.bigint);
const amount = withDefault(column.typed<string>("numeric"));

/**
 * A task may have several agents and models, so no one count of tasks adds up under every grouping. It adds 1 to `tasks`
 * once, and to the next three once for each of its agents, each of its models, and each pair of the two.
 */
const figures = {
  tasks: count,
  tasksOfAgent: count,
  tasksOfModel: count,
  tasksOfPair: count,
  modelCalls: count,
  unpricedCalls: count,
  inputTokens: amount,
  outputTokens: amount,
  cachedTokens: amount,
  /** Billionths of a dollar, of the calls whose cost is known. */
  nanoUsd: amount,
};
export const FIGURES = Object.keys(figures).map(columnName);

/** An empty `model` stands for none. */
const columns = { tenant: text, at: time, agent: text, model: text, ...figures };

/**
 * What has yet to be summed. An entry commits with the change that it counts, and is only ever inserted, so no batch waits
 * for another. The function `enter_usage` and the triggers of migrations/027-usage.ts write them.
 */
export const usageEntries = table("usage_entries", columns);

/** The sums for each quarter of an hour, which are kept for ever. Every time zone's day begins with one. */
export const usageTotals = table("usage_totals", columns);
export const QUARTER_MS = 15 * 60_000;

/** The summed entries with their exact times, until retention. Only a range that cuts a quarter reads them. */
export const usageMoments = table("usage_moments", columns);

/**
 * Where a task has been counted: under each agent and model that it has used, and with no model, under each agent that
 * it was handed to, `at` that time. Its first agent is its `entryAgent`, unless a mark has neither a model nor a time.
 */
export const usageMarks = table("usage_marks", { taskId: uuid, agent: text, model: text, at: orNull(time) });
