import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, inject, onTestFinished, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { freePort } from "../../apps/launcher/services/ports.ts";
import { defineAgent } from "../../sdk/index.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { gate } from "../support/notes.ts";
import { scratchFolder } from "../support/services.ts";
import { infra, makeCertificate, run, serve } from "./site.ts";

const program = (name: string) => join(inject("deploy").bin, name);
const rendered = await run(program("kubectl"), "kustomize", join(infra, "kubernetes"));
const objects = parseAllDocuments(rendered).map((document) => document.toJS());
const ofKind = (wanted: string) => objects.filter(({ kind }) => kind === wanted);

/** A real API server with no nodes, and the way to run kubectl against it. */
async function startApiServer(folder: string) {
  const { cert, key } = await makeCertificate(folder);
  const [store, peer, port] = [await freePort(), await freePort(), await freePort()];
  const storeUrl = `http://127.0.0.1:${store}`;
  const urls = [
    `--listen-client-urls=${storeUrl}`,
    `--advertise-client-urls=${storeUrl}`,
    `--listen-peer-urls=http://127.0.0.1:${peer}`,
  ];
  await serve(store, program("etcd"), `--data-dir=${join(folder, "etcd")}`, ...urls);
  await writeFile(join(folder, "tokens.csv"), "secret,tester,1,system:masters\n");
  await writeFile(join(folder, "kubeconfig"), "");
  const flags = {
    "etcd-servers": storeUrl,
    "bind-address": "127.0.0.1",
    "advertise-address": "127.0.0.1",
    "secure-port": port,
    "endpoint-reconciler-type": "none",
    "service-cluster-ip-range": "10.0.0.0/24",
    "tls-cert-file": cert,
    "tls-private-key-file": key,
    "token-auth-file": join(folder, "tokens.csv"),
    "service-account-issuer": "tests",
    "service-account-key-file": key,
    "service-account-signing-key-file": key,
  };
  await serve(port, program("kube-apiserver"), ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`));
  const own = [`--kubeconfig=${join(folder, "kubeconfig")}`, `--cache-dir=${join(folder, "cache")}`];
  const access = [`--server=https://localhost:${port}`, `--certificate-authority=${cert}`, "--token=secret"];
  const kubectl = (...args: string[]) => run(program("kubectl"), ...own, ...access, ...args);
  await expect.poll(() => kubectl("get", "--raw=/readyz")).toBe("ok");
  return kubectl;
}

test("an API server accepts the manifests, under the restricted pod security standard", async () => {
  const folder = await scratchFolder();
  const kubectl = await startApiServer(folder);
  await kubectl("create", "namespace", "fleet");
  await kubectl("label", "namespace", "fleet", "pod-security.kubernetes.io/warn=restricted");
  async function apply(items: object[]) {
    const file = join(folder, "objects.json");
    await writeFile(file, JSON.stringify({ apiVersion: "v1", kind: "List", items }));
    return kubectl("apply", "--namespace=fleet", "--validate=strict", "--warnings-as-errors", `--filename=${file}`);
  }

  // KEDA's kinds come with KEDA.
  const builtIn = objects.filter(({ apiVersion }) => !apiVersion.startsWith("keda.sh/"));
  expect((await apply(builtIn)).match(/ created$/gm)).toHaveLength(7);
  const lax = structuredClone(ofKind("Deployment")[0]);
  delete lax.spec.template.spec.securityContext;
  await expect(apply([lax])).rejects.toThrow("would violate PodSecurity");
});

test("each role is probed on the port that its settings give it", () => {
  const { port, toolsPort, workerPort } = readSettings(ofKind("ConfigMap")[0].data);
  const containers = ofKind("Deployment").map(({ spec }) => spec.template.spec.containers[0]);
  const ports = containers.map(({ args, ports: [http] }) => [args[0], http.containerPort]);
  expect(Object.fromEntries(ports)).toEqual({ gateway: port, tools: toolsPort, worker: workerPort });
});

test("KEDA's query counts running and queued tasks, and leaves out a paused agent's", async () => {
  const hold = gate();
  const agents = ["busy", "paused"].map((name) =>
    defineAgent({ name, description: name, concurrency: 1, run: hold.pass }),
  );
  const fleet = await startTestFleet({ agents });
  onTestFinished(() => fleet.stop());
  await fleet.client.pauseAgent("paused");
  for (const agent of ["busy", "busy", "busy", "paused"]) await fleet.client.submit({ agent, text: "go" });
  await hold.reached;
  const [row] = await fleet.query(ofKind("ScaledObject")[0].spec.triggers[0].metadata.query);
  expect(Object.values(row)).toEqual(["3"]);
  hold.open();
});
