import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { mayConnect } from "../../shared/outbound/address-policy.ts";
import { AddressRefused, createGuardedClient } from "../../shared/outbound/index.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { startReceiver, type Receiver } from "../support/receiver.ts";

const allowing = (list: string) => readSettings({ TASKFLEET_ALLOW_HOSTS: list }).allowHosts;

// These only judge text: nothing is connected to.
describe("the address policy", () => {
  const may = (address: string, list = "") => mayConnect({ host: "hooks.test", address, port: 443 }, allowing(list));

  test.each(
    "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 ::1 :: fe80::1 fd12::1 ::ffff:10.0.0.1 ::a00:1 64:ff9b::a00:1 2002:a00:1::".split(
      " ",
    ),
  )("refuses %s", (address) => expect(may(address)).toBe(false));

  test.each(["172.32.0.1", "::ffff:172.32.0.1", "2a00::1"])("permits %s", (address) => expect(may(address)).toBe(true));

  test.each([
    ["10.0.0.0/8", true],
    ["localhost , HOOKS.test. ,", true],
    ["https://hooks.test:443/path", true],
    ["::1, [::1]:80, fd00::/8, 10.1.2.3:443", true],
    ["hooks.test:80", false],
    ["test, other.hooks.test, 10.1.2.4, 192.168.0.0/16", false],
  ])("with %j allowed, hooks.test at 10.1.2.3:443 is %s", (list, verdict) =>
    expect(may("10.1.2.3", list)).toBe(verdict),
  );

  test.each(["*", "*.internal", "10.0.0.0/40", "host:port"])("the setting %j is refused", (list) => {
    expect(() => allowing(list)).toThrow(/TASKFLEET_ALLOW_HOSTS is .* It must be names, addresses or ranges/);
  });
});

// Every URL and every answer of the resolver leads to the test's own server.
describe("the guarded client", () => {
  let receiver: Receiver;
  beforeAll(async () => {
    receiver = await startReceiver();
  });
  afterAll(() => receiver.stop());

  function guarded(list: string) {
    const resolver = vi.fn(async (_name: string) => [{ address: "127.0.0.1", family: 4 }]);
    const client = createGuardedClient(allowing(list), resolver);
    onTestFinished(() => client.close());
    const send = (url: string, host: string, signal = new AbortController().signal) =>
      client.send({ url: url.replace("127.0.0.1", host), method: "POST", headers: {}, signal, maxBytes: 20 });
    return { resolver, send };
  }

  test.each(["127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", "hooks.test"])(
    "opens no connection to loopback written as %s",
    async (host) => {
      const before = receiver.connections();
      await expect(guarded("other.test").send(receiver.endpoint().url, host)).rejects.toBeInstanceOf(AddressRefused);
      expect(receiver.connections()).toBe(before);
    },
  );

  test.each(["hooks.test", "127.0.0.0/8"])("with %s allowed, connects to the address that it checked", async (list) => {
    const hook = receiver.endpoint();
    const { send, resolver } = guarded(list);
    const replies = await Promise.all([send(hook.url, "hooks.test"), send(hook.url, "hooks.test")]);
    expect(replies[1]).toMatchObject({ status: 200, body: Buffer.from("Answered 200"), whole: true });
    expect(hook.posts[0]!.headers.host).toBe(`hooks.test:${receiver.port}`);
    expect(resolver).toHaveBeenCalledExactlyOnceWith("hooks.test");
  });

  test("reads only the start of a reply that never ends", async () => {
    const { url } = receiver.endpoint(({ response }) => void response.write("x".repeat(100)));
    const reply = await guarded("hooks.test").send(url, "hooks.test");
    expect(reply).toMatchObject({ status: 200, body: Buffer.from("x".repeat(20)), whole: false });
  });

  test("reports a name that is unknown, and gives up on one that hangs when it is told to", async () => {
    const { url } = receiver.endpoint();
    const { send, resolver } = guarded("hooks.test");
    resolver.mockRejectedValueOnce(new Error("ENOTFOUND")).mockReturnValueOnce(new Promise(() => {}));
    await expect(send(url, "hooks.test")).rejects.toThrow("ENOTFOUND");
    await expect(send(url, "hooks.test", AbortSignal.timeout(20))).rejects.toThrow("aborted");
  });
});
