import { TaskError } from "../../../sdk/index.ts";
import { addCost } from "../../../shared/tasks/index.ts";
import { tariffOf, type BilledTokens, type ServedModel, type Tariff } from "../models/prices.ts";
import type { OpenSpan } from "./recorder.ts";
import type { Run } from "./run.ts";

/** Pays for the requests of one model call, and counts their replies in the task's usage and on the call's span. */
export class Meter {
  readonly #run: Run;
  /** Of the request that was paid for last. A call's requests are made one at a time. */
  #tariff: Tariff | undefined;
  readonly #total = { input: 0, output: 0, cached: 0, cacheWrite: 0, reasoning: 0 };
  #costUsd: number | null = 0;

  constructor(run: Run) {
    this.#run = run;
  }

  /** Resolves once the budgets have paid for a request. It rejects if one of them is in money and the price is unknown. */
  async pay(model: ServedModel & { name: string }): Promise<void> {
    const tariff = tariffOf(model);
    if (!tariff && this.#run.claim.budget?.limitsCost) throw unknownPrice(model.name);
    this.#tariff = tariff;
    await this.#run.pay("modelCalls");
  }

  count(name: string, tokens: BilledTokens & { savedTokens?: number }, span?: OpenSpan): void {
    const {
      inputTokens,
      outputTokens,
      savedTokens,
      cachedTokens = 0,
      cacheWriteTokens = 0,
      reasoningTokens = 0,
    } = tokens;
    const costUsd = this.#tariff?.(tokens) ?? null;
    this.#run.journal.countReply({ model: name, inputTokens, outputTokens, cachedTokens, costUsd }, savedTokens);
    this.#run.journal.saveSoon();

    const total = this.#total;
    total.input += inputTokens;
    total.output += outputTokens;
    total.cached += cachedTokens;
    total.cacheWrite += cacheWriteTokens;
    total.reasoning += reasoningTokens;
    this.#costUsd = addCost(this.#costUsd, costUsd);
    const { input, output, ...parts } = total;
    const shown = Object.fromEntries(Object.entries(parts).filter(([, count]) => count > 0));
    span?.note({ tokens: { input, output, ...shown }, costUsd: this.#costUsd }, name);
  }
}

function unknownPrice(name: string): TaskError {
  return new TaskError(
    `The task has a budget in money, and the price of the model ${name} is unknown, so it was not called. ` +
      "Give the model a price: { input, output }, in dollars for a million tokens. A LangChain model takes it in its metadata.",
    { code: "price_unknown" },
  );
}
