import type { Usage } from "../../../sdk/client/schemas.ts";

export const NANOS_PER_USD = 1e9;

/** 0.1.0 stores neither of these two fields, and a worker of that release drops them from a task that it adds to. */
export type StoredUsage = Omit<Usage, "cachedTokens" | "costUsd"> & Partial<Usage>;

/** What one reply of a model has used. */
export interface ModelReply extends Pick<Usage, "inputTokens" | "outputTokens" | "cachedTokens" | "costUsd"> {
  model: string;
}

export function noUsage(): Usage {
  return { modelCalls: 0, toolCalls: 0, inputTokens: 0, outputTokens: 0, cachedTokens: 0, savedTokens: 0, costUsd: 0 };
}

export function usageOf(stored: StoredUsage): Usage {
  const { cachedTokens = 0, costUsd = stored.modelCalls > 0 ? null : 0 } = stored;
  return { ...stored, cachedTokens, costUsd };
}

export function addUsage(stored: StoredUsage, more: Partial<Usage>): Usage {
  const total = usageOf(stored);
  return {
    modelCalls: total.modelCalls + (more.modelCalls ?? 0),
    toolCalls: total.toolCalls + (more.toolCalls ?? 0),
    inputTokens: total.inputTokens + (more.inputTokens ?? 0),
    outputTokens: total.outputTokens + (more.outputTokens ?? 0),
    cachedTokens: total.cachedTokens + (more.cachedTokens ?? 0),
    savedTokens: total.savedTokens + (more.savedTokens ?? 0),
    costUsd: addCost(total.costUsd, more.costUsd),
  };
}

/** Adds whole billionths of a dollar, so that a sum is exact in any order. One unknown cost makes the sum unknown. */
export function addCost(total: number | null = 0, more: number | null = 0): number | null {
  return total === null || more === null ? null : (toNanos(total) + toNanos(more)) / NANOS_PER_USD;
}

export function toNanos(usd: number): number {
  return Math.round(usd * NANOS_PER_USD);
}
