import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { TestProject } from "vitest/node";

declare module "vitest" {
  interface ProvidedContext {
    /** `bin` holds docker-compose, kubectl, kube-apiserver and etcd. */
    deploy: { bin: string; pgbouncer: string };
  }
}

const pgbouncer = "/usr/sbin/pgbouncer";
const prefix = join(import.meta.dirname, "..", "..", "node_modules", ".cache", "deploy");
const packages = ["docker-compose", "kubernetes-client", "kubernetes-server", "etcd"];

/** It needs micromamba, and PgBouncer from the system's packages. */
export default function install(project: TestProject) {
  if (!existsSync(pgbouncer)) throw new Error(`There is no ${pgbouncer}. Run: sudo apt-get install pgbouncer`);
  if (!existsSync(join(prefix, "bin", "kube-apiserver"))) {
    const args = ["create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "-c", "conda-forge"];
    execFileSync("micromamba", [...args, ...packages], { stdio: "inherit" });
  }
  project.provide("deploy", { bin: join(prefix, "bin"), pgbouncer });
}
