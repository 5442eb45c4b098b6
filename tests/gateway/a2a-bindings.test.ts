import { randomUUID } from "node:crypto";
import * as errors from "@a2a-js/sdk/errors";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { bindings, joinedAnswer, officialClient, says, statesOf } from "./a2a-rig.ts";
import { startRig, type Rig } from "./rig.ts";

let rig: Rig;
beforeAll(async () => void (rig = await startRig({ grpcPort: 0 })));
afterAll(() => rig.stop());

describe.for(bindings)("the official client on %s", (binding) => {
  let a: Awaited<ReturnType<typeof officialClient>>;
  let b: typeof a;
  beforeAll(async () => {
    a = await officialClient(rig.a.url, "clerk", binding);
    b = await officialClient(rig.b.url, "clerk", binding);
  });

  async function started() {
    const { id } = await a.send(says("hello", {}, { returnImmediately: true }));
    return rig.claim(id);
  }

  test("sends and receives text, data and files, and a later read gives the same task", async () => {
    const text = randomUUID();
    const files = [
      { raw: "AAEC/w==", filename: "a.bin", mediaType: "application/octet-stream" },
      { url: "https://files.example/b.pdf", mediaType: "application/pdf" },
    ];
    const request = says("", { parts: [{ text }, { data: { n: 1 } }, ...files], metadata: { user: "u" } });
    const reply = a.send(request);
    const run = await rig.claimByText(text);
    expect(run.task).toMatchObject({ agent: "clerk", metadata: { user: "u" } });
    expect(run.task.input).toMatchObject({ data: { n: 1 }, files: [{ bytes: "AAEC/w==" }, { url: files[1]!.url }] });
    await run.attach({ name: "receipt", data: { total: 5 }, file: { name: "r.txt", bytes: "aGk=" } });
    await run.complete("你好 🙂");

    const task = await reply;
    const { messageId, parts } = request.message;
    expect(task).toMatchObject({ status: { state: "TASK_STATE_COMPLETED" }, history: [{ messageId, parts }] });
    expect(task.artifacts).toMatchObject([
      { artifactId: "answer", parts: [{ text: "你好 🙂" }] },
      { name: "receipt", parts: [{ data: { total: 5 } }, { raw: "aGk=", filename: "r.txt" }] },
    ]);
    expect(await b.get(task.id)).toEqual(task);
  });

  test("streams to a question on one gateway, and from its answer to the end on another", async () => {
    const text = randomUUID();
    const first = a.stream(says(text));
    const run = await rig.claimByText(text);
    await run.ask("Which order?");
    const asked = await first.ended;
    expect(statesOf(asked)).toEqual(["SUBMITTED", "WORKING", "INPUT_REQUIRED"]);
    expect(asked.at(-1).statusUpdate.status.message.parts).toEqual([{ text: "Which order?" }]);

    const second = b.stream(says("Order 7", { taskId: run.id }));
    const resumed = await rig.claimByText(text);
    await resumed.say("one ", "two ");
    await resumed.complete("one two three");
    const items = await second.ended;
    expect(statesOf(items)).toEqual(["WORKING", "COMPLETED"]);
    const chunks = items.flatMap(({ artifactUpdate }) => artifactUpdate ?? []);
    expect(chunks.map(({ append, lastChunk }) => [!!append, !!lastChunk])).toEqual([
      [false, false],
      [true, false],
      [true, true],
    ]);
    expect(joinedAnswer(items)).toBe("one two three");

    const history = async (length?: number) => (await a.get(run.id, length)).history?.map(({ parts }) => parts[0].text);
    expect(await history()).toEqual([text, "Which order?", "Order 7"]);
    expect(await history(1)).toEqual(["Order 7"]);
    expect(await history(0)).toBeUndefined();
  });

  test("a dropped stream changes nothing, and a subscription elsewhere gets each chunk once", async () => {
    const text = randomUUID();
    const leave = new AbortController();
    const dropped = a.stream(says(text), leave.signal);
    const run = await rig.claimByText(text);
    await run.say("1", "2", "3");
    await expect.poll(() => joinedAnswer(dropped.seen)).toBe("123");
    leave.abort();
    await dropped.ended.catch(() => {});

    await run.say("4", "5", "6", "7");
    const subscription = b.subscribe(run.id);
    await expect.poll(() => joinedAnswer(subscription.seen)).toBe("1234567");
    await run.say("8", "9");
    await run.complete();
    const items = await subscription.ended;
    expect([joinedAnswer(items), statesOf(items)]).toEqual(["123456789", ["WORKING", "COMPLETED"]]);
  });

  test("a long run of chunks arrives whole", async () => {
    const run = await started();
    const { seen, ended } = b.subscribe(run.id);
    await expect.poll(() => seen).toHaveLength(1);
    const text = "x".repeat(1000);
    await run.write(Array.from({ length: 500 }, (_, n) => ({ type: "token", data: { offset: n * 1000, text } })));
    await run.complete(text.repeat(500));
    expect(await ended).toHaveLength(503);
    expect(joinedAnswer(seen)).toHaveLength(500_000);
  });

  test("a cancel on one gateway ends the streams on both", async () => {
    const run = await started();
    await run.ask("Sure?");
    const streams = [a.subscribe(run.id), b.subscribe(run.id)];
    await expect.poll(() => streams.map(({ seen }) => seen.length)).toEqual([1, 1]);
    expect((await b.cancel(run.id)).status.state).toBe("TASK_STATE_CANCELED");
    expect(statesOf(await streams[0]!.ended)).toEqual(["INPUT_REQUIRED", "CANCELED"]);
    expect(await streams[1]!.ended).toEqual(await streams[0]!.ended);
  });

  test("an approval is decided by a data part, and never by text", async () => {
    const run = await started();
    await run.needApproval(9000);
    const { data } = (await a.get(run.id)).status.message.parts[1];
    expect(data).toMatchObject({ tool: "refund", arguments: { cents: 9000 } });
    await expect(a.send(says("approved", { taskId: run.id }))).rejects.toThrow(data.approvalId);

    const parts = [{ data: { approvalId: data.approvalId, decision: "approve", arguments: { cents: 5 } } }];
    const decision = says("", { taskId: run.id, parts }, { returnImmediately: true });
    for (const { status } of await Promise.all([a.send(decision), b.send(decision)])) {
      expect(status.state).toBe("TASK_STATE_WORKING");
    }
    const decided = await rig.a.client.approval(data.approvalId);
    expect(decided).toMatchObject({ state: "approved", editedArguments: { cents: 5 } });
  });

  test("each fault has its own error", async () => {
    const run = await started();
    const toTask = (fields: object) => a.send(says("x", { taskId: run.id, ...fields }));
    await expect(a.get(randomUUID())).rejects.toBeInstanceOf(errors.TaskNotFoundError);
    await expect(a.subscribe("none").ended).rejects.toBeInstanceOf(errors.TaskNotFoundError);
    await expect(toTask({ taskId: "none" })).rejects.toBeInstanceOf(errors.TaskNotFoundError);
    await expect(toTask({ contextId: "other" })).rejects.toBeInstanceOf(errors.RequestMalformedError);
    await expect(a.send(says(" "))).rejects.toBeInstanceOf(errors.RequestMalformedError);

    await run.fail("It broke");
    expect((await a.get(run.id)).status).toMatchObject({
      state: "TASK_STATE_FAILED",
      message: { parts: [{ text: "It broke" }] },
    });
    await expect(toTask({})).rejects.toBeInstanceOf(errors.UnsupportedOperationError);
    await expect(a.subscribe(run.id).ended).rejects.toBeInstanceOf(errors.UnsupportedOperationError);
    await expect(a.cancel(run.id)).rejects.toBeInstanceOf(errors.TaskNotCancelableError);
  });

  test("the extended card adds the agent's tools", async () => {
    expect((await a.client.getAgentCard()).skills.map(({ name }) => name)).toEqual(["clerk", "refund"]);
  });
});

describe.for(["JSONRPC", "HTTP+JSON", "GRPC"] as const)("listing on %s", (binding) => {
  test("pages an agent's tasks, the latest change first", async () => {
    const { client, send } = await officialClient(rig.a.url, "clerk", binding);
    const contextId = randomUUID();
    const ids: string[] = [];
    for (const text of ["a", "b", "c"])
      ids.push((await send(says(text, { contextId }, { returnImmediately: true }))).id);
    await rig.a.client.submit({ agent: "router", text: "another agent's", contextId });
    await (await rig.claim(ids[0]!)).complete("done");
    const list = (fields: object) =>
      client.listTasks({ tenant: "", contextId, status: 0, pageToken: "", statusTimestampAfter: undefined, ...fields });

    const first = await list({ pageSize: 2, includeArtifacts: false });
    const second = await list({ pageSize: 2, pageToken: first.nextPageToken });
    expect([...first.tasks, ...second.tasks].map(({ id }) => id).toSorted()).toEqual(ids.toSorted());
    expect(first).toMatchObject({ totalSize: 3, pageSize: 2, tasks: [{ artifacts: [] }, { artifacts: [] }] });
    expect(second).toMatchObject({ totalSize: 3, nextPageToken: "" });

    await client.cancelTask({ tenant: "", id: ids[2]!, metadata: undefined });
    const [latest] = (await list({})).tasks;
    expect(latest!.id).toBe(ids[2]);
    const since = await list({ statusTimestampAfter: latest!.status!.timestamp });
    expect(since.tasks.map(({ id }) => id)).toContain(ids[2]);
    expect((await list({ statusTimestampAfter: "2999-01-01T00:00:00Z" })).totalSize).toBe(0);
    const completed = await list({ status: 3, includeArtifacts: true, historyLength: 0 });
    expect(completed.tasks).toMatchObject([{ id: ids[0], artifacts: [{ artifactId: "answer" }], history: [] }]);
    await expect(list({ pageSize: 101 })).rejects.toBeInstanceOf(errors.RequestMalformedError);
    await expect(list({ pageToken: "nonsense" })).rejects.toBeInstanceOf(errors.RequestMalformedError);
  });
});
