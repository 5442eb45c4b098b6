import { expect, it, onTestFinished } from "vitest";
import { startOutsideService } from "../../apps/drill/outside-service.ts";

const LABELS = Array.from({ length: 40 }, (_label, index) => `t${index}`);

async function start(seed: string) {
  const service = await startOutsideService(seed);
  onTestFinished(() => service.close());
  const post = (label: string, key?: string) =>
    fetch(service.url, { method: "POST", body: JSON.stringify({ label, key }) }).then(
      ({ status }) => status,
      () => "dropped",
    );
  return { service, post };
}

it("acts before it drops a reply, and does not act when it answers 503", async () => {
  const { service, post } = await start("1");
  const replies = await Promise.all(LABELS.map((label) => post(label)));
  const given = (...wanted: unknown[]) => LABELS.filter((_label, index) => wanted.includes(replies[index])).toSorted();

  expect(new Set(replies)).toEqual(new Set([200, 503, "dropped"]));
  expect(service.effects.toSorted()).toEqual(given(200, "dropped"));
  expect([...service.unconfirmed].toSorted()).toEqual(given("dropped"));
  expect(service.counts).toEqual({ repliesDropped: given("dropped").length, replies503: given(503).length });
});

it("treats a label as the seed says, in whatever order the requests come", async () => {
  const repliesTo = async (seed: string, labels: string[]) => {
    const { post } = await start(seed);
    return Promise.all(labels.map((label) => post(label)));
  };
  const replies = await repliesTo("1", LABELS);
  expect(await repliesTo("1", LABELS.toReversed())).toEqual(replies.toReversed());
  expect(await repliesTo("2", LABELS)).not.toEqual(replies);
});

it("answers the third request for a label, and acts once for a key", async () => {
  const { service, post } = await start("1");
  for (const label of LABELS) {
    await post(label, label);
    await post(label, label);
    expect(await post(label, label)).toBe(200);
  }
  expect(service.effects).toEqual(LABELS);
  expect(service.unconfirmed.size).toBe(0);
});
