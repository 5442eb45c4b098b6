import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { countdown } from "../countdown.ts";
import { DatabaseUnavailable, sqlState } from "./errors.ts";

// A connection cannot tell a slow statement from a dead line. Postgres can, if it is asked on a new connection.

export const CONNECT_TIMEOUT_MS = 5_000;
const DISK_FULL = "53100";
/** So that a flood of questions is no flood of connections. */
const BETWEEN_ROUNDS_MS = 100;

/** How a connection's session is found among the server's. */
export interface SessionId {
  pid: number;
  connectedAt: number;
  /** Behind PgBouncer the pid is made up, so each statement begins with this comment. */
  tag: string | undefined;
}

export type Finding =
  /** It runs a transaction that has changed rows, and it waits for no lock. */
  | "writing"
  | "working"
  /** It is gone, or it waits for its client. */
  | "not-working"
  /** The server is there and cannot say, as when it has no connection to spare. */
  | "unknown"
  | "unreachable";

/** What this process's pools share about one database. */
export interface Server {
  config: pg.ClientConfig;
  /** The connections that wait in a pool. */
  idle: Set<pg.Client>;
  lookAt(session: SessionId): Promise<Finding>;
  /** Ends a session if it can be reached, and so frees its locks and its place. It never rejects. */
  terminate(session: SessionId): Promise<unknown>;
  /** Runs a text on a new connection. Those who ask for the same text at the same time share one. */
  askAnew<Row extends object>(text: string): Promise<pg.QueryResult<Row>>;
  noteError(this: void, error: unknown): void;
  /** When one of the fleet's statements last failed for lack of disk. */
  diskFullAt: number;
}

const SESSIONS = `
  from unnest($1::int[], $2::float8[], $3::text[]) with ordinality asked (pid, age_ms, tag, place)
  join pg_stat_activity seen on seen.datname = current_database() and seen.pid <> pg_backend_pid()
    and case when tag is null then seen.pid = asked.pid else starts_with(query, tag) and state <> 'idle' end`;

const LOOK = `
  select place::int, bool_or(backend_xid is not null and wait_event_type is distinct from 'Lock') as writing
  ${SESSIONS} where wait_event_type is distinct from 'Client' group by place`;

// After a restart or a failover, the pid may be another session's.
const TERMINATE = `
  select pg_terminate_backend(seen.pid) ${SESSIONS}
  where usename = session_user and (tag is not null or
    now() - backend_start - age_ms * interval '1 ms' between '0' and '${2 * CONNECT_TIMEOUT_MS} ms')`;

const servers = new Map<string, Server>();

export function serverAt(url: string): Server {
  const server = servers.get(url) ?? createServer({ connectionString: url, application_name: "taskfleet" });
  servers.set(url, server);
  return server;
}

function createServer(config: pg.ClientConfig): Server {
  const look = inRounds((sessions: SessionId[]) => lookAtAll(config, sessions));
  const terminate = inRounds((sessions: SessionId[]) =>
    withNewConnection(config, async (client) => {
      if (sessions.some(({ tag }) => tag) || (await isDirect(client))) await client.query(TERMINATE, columns(sessions));
    }).catch(() => {}),
  );
  const askers = new Map<string, (nothing: void) => Promise<pg.QueryResult>>();

  const server: Server = {
    config,
    idle: new Set(),
    lookAt: async (session) => (await look(session))(session),
    terminate,
    askAnew(text) {
      const ask = askers.get(text) ?? inRounds(() => withNewConnection(config, (client) => client.query(text)));
      askers.set(text, ask);
      return ask();
    },
    noteError(error) {
      if (sqlState(error) === DISK_FULL) server.diskFullAt = performance.now();
    },
    diskFullAt: -Infinity,
  };
  return server;
}

async function lookAtAll(config: pg.ClientConfig, sessions: SessionId[]): Promise<(session: SessionId) => Finding> {
  let connected = false;
  try {
    return await withNewConnection(config, async (client) => {
      connected = true;
      const direct = await isDirect(client);
      const { rows } = await client.query<{ place: number; writing: boolean }>(LOOK, columns(sessions));
      return (session): Finding => {
        if (!direct && !session.tag) return "unknown";
        const row = rows.find(({ place }) => sessions[place - 1] === session);
        if (!row) return "not-working";
        return row.writing ? "writing" : "working";
      };
    });
  } catch (error) {
    const answered = connected || sqlState(error) !== undefined;
    // A PgBouncer that has lent every server connection may keep even a login waiting.
    const mayBeBusy = error instanceof DatabaseUnavailable;
    return ({ tag }) => (answered || (tag && mayBeBusy) ? "unknown" : "unreachable");
  }
}

function columns(sessions: SessionId[]): unknown[] {
  const ages = sessions.map(({ connectedAt }) => performance.now() - connectedAt);
  return [sessions.map(({ pid }) => pid), ages, sessions.map(({ tag }) => tag)];
}

/** A pooler tells its clients pids of its own making. */
async function isDirect(client: pg.Client): Promise<boolean> {
  const { rows } = await client.query<{ pid: number }>("select pg_backend_pid() as pid");
  return rows[0]?.pid === Reflect.get(client, "processID");
}

async function withNewConnection<Result>(
  config: pg.ClientConfig,
  use: (client: pg.Client) => Promise<Result>,
): Promise<Result> {
  // Whatever is awaited gets the same error.
  const client = new pg.Client(config).on("error", () => {});
  const limit = countdown(CONNECT_TIMEOUT_MS, () =>
    client.connection.stream.destroy(new DatabaseUnavailable(new Error("A new connection got no answer"))),
  );
  try {
    await client.connect();
    return await use(client);
  } finally {
    await client.end();
    limit.stop();
  }
}

/** Runs one round at a time, for all who have asked since the last one began. So no answer is older than its question. */
function inRounds<Ask, Answer>(round: (asked: Ask[]) => Promise<Answer>): (ask: Ask) => Promise<Answer> {
  let last: Promise<unknown> = Promise.resolve();
  let next: { asked: Ask[]; answer: Promise<Answer> } | undefined;
  return (ask) => {
    if (!next) {
      const asked: Ask[] = [];
      const answer = last.then(() => ((next = undefined), round(asked)));
      last = answer.catch(() => {}).then(() => sleep(BETWEEN_ROUNDS_MS));
      next = { asked, answer };
    }
    next.asked.push(ask);
    return next.answer;
  };
}
