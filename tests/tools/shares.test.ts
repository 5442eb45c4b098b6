import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import { expect, it } from "vitest";
import { createShares, type Borrower } from "../../apps/tools/connections/shares.ts";

function crowd(connections: number) {
  const borrowerFor = createShares(connections);
  const served: { name: string; borrower: Borrower }[] = [];
  return {
    served,
    /** Gives how many of these calls are served at once. */
    async ask(this: void, calls: number, who: (index: number) => [tenant: string, tool: string]) {
      const before = served.length;
      for (let index = 0; index < calls; index++) {
        const borrower = borrowerFor(...who(index));
        void borrower.take().then(() => served.push({ name: who(index).join("/"), borrower }));
      }
      await setImmediate();
      return served.length - before;
    },
  };
}

it("gives one tool two thirds, and each next one some of the rest", async () => {
  const { ask } = crowd(24);
  const got = [];
  for (const tool of "abcde") got.push(await ask(50, () => ["tenant", tool]));
  expect(got).toEqual([16, 2, 1, 1, 1]);
});

it.each([4, 5, 24, 100])(
  "keeps one of %i from a tenant with many tools, and a tool with many tenants",
  async (size) => {
    const [ofTenant, ofTool] = [crowd(size), crowd(size)];
    await ofTenant.ask(200, (index) => ["big", `tool ${index}`]);
    expect(await ofTenant.ask(1, () => ["small", "tool 0"])).toBe(1);
    await ofTool.ask(200, (index) => [`tenant ${index}`, "slow"]);
    expect(await ofTool.ask(1, () => ["tenant 0", "quick"])).toBe(1);
  },
);

it("evens two tenants out as connections come back, however long the first one's line is", async () => {
  const { ask, served } = crowd(24);
  await ask(500, () => ["first", "slow"]);
  await ask(500, () => ["second", "slow"]);
  for (let turn = 0; turn < 40; turn++) {
    served.shift()!.borrower.giveBack();
    await setImmediate();
  }
  expect(served.filter(({ name }) => name === "second/slow")).toHaveLength(8);
  expect(served).toHaveLength(16);
});

it("serves every call, though each holds a connection while it waits for a second, and never lends too many", async () => {
  const calls = fc.array(fc.tuple(fc.constantFrom("a", "b", "c"), fc.constantFrom("x", "y"), fc.nat(3)), {
    size: "large",
  });
  const property = fc.asyncProperty(fc.integer({ min: 4, max: 24 }), calls, async (size, asked) => {
    const borrowerFor = createShares(size);
    let [lent, most, finished] = [0, 0, 0];
    async function holding(borrower: Borrower, work: () => unknown) {
      await borrower.take();
      most = Math.max(most, ++lent);
      await work();
      lent--;
      borrower.giveBack();
    }
    for (const [tenant, tool, seconds] of asked) {
      const borrower = borrowerFor(tenant, tool);
      const more = () => Promise.all(Array.from({ length: seconds }, () => holding(borrower, () => {})));
      void holding(borrower, more).then(() => finished++);
    }
    await setImmediate();
    expect(finished).toBe(asked.length);
    expect(most).toBeLessThanOrEqual(size);
  });
  await fc.assert(property, { numRuns: 25 });
});
