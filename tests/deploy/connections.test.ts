import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, inject, onTestFinished, test } from "vitest";
import { startTcpProxy } from "../../apps/drill/tcp-proxy.ts";
import { freePort } from "../../apps/launcher/services/ports.ts";
import { startPostgres } from "../../apps/launcher/services/postgres.ts";
import { isRoot } from "../../apps/launcher/services/processes.ts";
import { redisProgram } from "../../apps/launcher/services/programs.ts";
import { createClient } from "../../sdk/client/index.ts";
import { createPool, migrate, probeDatabase } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { deleteExpired } from "../../shared/tasks/index.ts";
import { runCommand, startProcess } from "../support/processes.ts";
import { createServices, queryOnce, scratchFolder } from "../support/services.ts";
import { insert, startScriptedFleet } from "../tools/scripted-tools.ts";
import { makeCertificate, placeOrders, run, serve, shopConfig as config } from "./site.ts";

/** A fresh database behind PgBouncer in transaction mode. */
async function behindPgBouncer() {
  const direct = await createServices();
  onTestFinished(() => direct.stop());
  const { hostname, port, username, password, pathname } = new URL(direct.databaseUrl);
  const listenPort = await freePort();
  const ini = join(await scratchFolder(), "pgbouncer.ini");
  await writeFile(
    ini,
    `[databases]
fleet = host=${hostname} port=${port} user=${username} password=${password} dbname=${pathname.slice(1)}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${listenPort}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 5
server_round_robin = 1
`,
  );
  await serve(listenPort, inject("deploy").pgbouncer, ...(isRoot() ? ["--user=nobody"] : []), ini);

  const services = { ...direct, databaseUrl: `postgres://fleet@127.0.0.1:${listenPort}/fleet?pgbouncer=true` };
  return { direct, services };
}

test("behind PgBouncer, what a tool sets reaches no server connection, and a read cannot write", async () => {
  const { databaseUrl } = (await behindPgBouncer()).services;
  const { fleet, call } = await startScriptedFleet({ databaseUrl });
  onTestFinished(() => fleet.stop());
  const dirty = "set app.tenant = 'a'; select pg_advisory_lock(42); set search_path = nowhere; set role pg_monitor";
  for (const tool of ["read", "write", "external"]) {
    expect((await call(tool, ({ db }) => db.query(dirty).then(() => {}))).text).toBe("ok");
  }
  expect((await call("read", insert)).text).toMatch(/cannot write/);
  expect((await call("external", insert)).text).toBe("ok");
  // Round robin comes to each server connection.
  const state = `select concat(current_setting('app.tenant', true), (select count(*) from notes),
    (select count(*) from pg_locks where locktype = 'advisory' and objid = 42)) as state`;
  for (let turn = 0; turn < 20; turn++) expect(await fleet.query(state)).toEqual([{ state: "10" }]);
});

test("the fleet runs through PgBouncer in transaction mode, on five server connections", async () => {
  const { direct, services } = await behindPgBouncer();
  expect(await runCommand(["migrate"], { services, config })).toMatchObject({ code: 0 });
  const fleet = await startProcess(["start"], { services, config });
  await placeOrders(createClient({ url: fleet.gatewayUrl! }), direct.databaseUrl, 20);
  const db = createPool(services.databaseUrl, createLog("silent"), 1);
  await deleteExpired(db, 0).finally(() => db.end());
  expect(await queryOnce(direct.databaseUrl, "select id from taskfleet.tasks")).toEqual([]);
  expect(fleet.output()).not.toMatch(/prepared statement|pass failed/);
});

test("behind PgBouncer, a slow or a queued statement is left alone, a silent one fails, and one given up is canceled", async () => {
  const { direct, services } = await behindPgBouncer();
  const url = new URL(services.databaseUrl);
  const proxy = await startTcpProxy([Number(url.port)]);
  url.port = String(proxy.port);
  const pool = createPool(url.href, createLog("silent"), 8);
  onTestFinished(() => pool.end().finally(() => proxy.close()));
  const sleeping = () =>
    queryOnce(
      direct.databaseUrl,
      "select from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'",
    );

  // Two leave a server connection to ask on. Seven leave none, and two of them wait in PgBouncer.
  for (const count of [2, 7]) {
    const slow = await Promise.all(Array.from({ length: count }, () => pool.query("select pg_sleep(8)")));
    expect(slow.map(({ rowCount }) => rowCount)).toEqual(Array(count).fill(1));
  }

  const stubborn =
    "do $$begin loop begin perform pg_sleep(60); exception when query_canceled then end; end loop; end$$";
  for (const text of ["select pg_sleep(600)", stubborn]) {
    const connection = await pool.connect();
    void connection.query(text).catch(() => {});
    await expect.poll(sleeping).toHaveLength(1);
    connection.release(true);
    await expect.poll(sleeping, { timeout: 20_000 }).toEqual([]);
  }

  await pool.query("select");
  proxy.silence();
  await expect(pool.query("select")).rejects.toMatchObject({ cause: { message: "The connection has gone silent" } });
  expect((await pool.query("select")).rowCount).toBe(1);
  await migrate(pool, []);
  await probeDatabase(pool);
});

test("the fleet runs over TLS to both servers, and refuses a certificate that it cannot trust", async () => {
  const folder = await scratchFolder();
  const { cert, key } = await makeCertificate(folder);
  const postgres = await startPostgres({ folder: join(folder, "postgres") });
  onTestFinished(() => postgres.stop());
  const data = join(folder, "postgres", "data");
  await writeFile(join(data, "server.crt"), await readFile(cert));
  await writeFile(join(data, "server.key"), await readFile(key), { mode: 0o600 });
  await run("chown", `--reference=${data}`, join(data, "server.key"));
  await queryOnce(postgres.url, "alter system set ssl = on");
  await queryOnce(postgres.url, "select pg_reload_conf()");
  await expect.poll(() => queryOnce(postgres.url, "show ssl")).toEqual([{ ssl: "on" }]);

  const port = await freePort();
  const tls = ["--tls-port", String(port), "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no"];
  await serve(port, await redisProgram(), "--bind", "127.0.0.1", "--port", "0", "--save", "", ...tls);

  const untrusted = `${postgres.url.replace("127.0.0.1", "localhost")}?sslmode=verify-full`;
  const services = { databaseUrl: `${untrusted}&sslrootcert=${cert}`, redisUrl: `rediss://localhost:${port}` };
  const refused = await runCommand(["migrate"], { services: { ...services, databaseUrl: untrusted }, config });
  expect(refused.stderr).toContain("Cannot use Postgres (self-signed certificate");
  expect(await runCommand(["migrate"], { services, config })).toMatchObject({ code: 0 });
  expect((await runCommand(["gateway"], { services })).stderr).toContain("Cannot use Redis (self-signed certificate");

  const fleet = await startProcess(["start"], { services, config, env: { NODE_EXTRA_CA_CERTS: cert } });
  await placeOrders(createClient({ url: fleet.gatewayUrl! }), postgres.url, 2);
  const encrypted =
    "select distinct ssl from pg_stat_ssl join pg_stat_activity using (pid) where application_name = 'taskfleet'";
  expect(await queryOnce(postgres.url, encrypted)).toEqual([{ ssl: true }]);
});
