import { MutationCache, QueryCache, QueryClient, QueryClientProvider, useQuery } from "@tanstack/react-query";
import { createContext, Suspense, use, useState, type ReactNode } from "react";
import { z } from "zod";
import { createClient, GatewayError } from "../../../sdk/client/index.ts";
import type { Client, ClientOptions, Identity, Scope } from "../../../sdk/client/index.ts";
import { useLastError } from "../parts/last-error.ts";
import { Loaded } from "../parts/loaded.tsx";
import { Notice, Refused } from "../parts/notice.tsx";
import { createTokenSource, forgetSignIn, isSignedIn, ownUrl, signOutOfProvider } from "./company-sign-in.ts";
import { Entrance, SignIn } from "./sign-in.tsx";
import { forgetAllBut, useStored } from "./stored.ts";

const REFRESH_MS = 3_000;
/** A renewed token may bring other roles. */
const PERSON_REFRESH_MS = 30_000;
const PATIENCE_MS = 15_000;
const IDENTITY = ["identity"];

/** A scope; or being a `user` for whom there is an agent; or being a person with a role, which an approval may ask for. */
export type Standing = Scope | "user" | "approver";

interface Account {
  name: string;
  tenant: string;
  /** What the browser keeps drafts under, so that the next person to sign in here does not get them. */
  owner: string;
  isPerson: boolean;
  signOut(this: void): void;
}

interface Session {
  client: Client;
  /** Whether the caller has any of these. */
  may(this: void, ...standings: Standing[]): boolean;
  /** Null if the gateway has no keys. */
  account: Account | null;
}

const SessionContext = createContext<Session | null>(null);

export function useSession(): Session {
  const session = use(SessionContext);
  if (!session) throw new Error("useSession needs a SessionProvider");
  return session;
}

interface SessionProps {
  /** The end of a sign-in at the company's provider, if this page was loaded by one. */
  arrival: Promise<Error | null> | null;
  children: ReactNode;
}

/** Shows its children once the gateway lets this browser in, and the sign-in until then. */
export function SessionProvider(props: SessionProps) {
  return (
    <Suspense
      fallback={
        <Entrance>
          <p className="muted" role="status">
            Signing in…
          </p>
        </Entrance>
      }
    >
      <Credentials {...props} />
    </Suspense>
  );
}

function Credentials({ arrival, children }: SessionProps) {
  const failed = arrival && use(arrival);
  const [failure, setFailure] = useState(failed);
  const [isPerson, setIsPerson] = useState(isSignedIn);
  const [tabKey, setTabKey] = useStored(sessionStorage, "key", z.string(), "");
  const [keptKey, setKeptKey] = useStored(localStorage, "key", z.string(), "");
  const apiKey = isPerson ? null : tabKey || keptKey;

  function changeKey(key: string, keep = false) {
    if (key) forgetSignIn();
    else {
      void signOutOfProvider();
      forgetAllBut("theme");
    }
    setFailure(null);
    setIsPerson(false);
    setTabKey(keep ? "" : key);
    setKeptKey(keep ? key : "");
  }

  // Each key gets a cache of its own, so that nothing read with one is shown under another.
  return (
    <Connection key={apiKey ?? "person"} apiKey={apiKey} failure={failure} changeKey={changeKey}>
      {children}
    </Connection>
  );
}

interface GateProps {
  /** Null for a person who has signed in at the company's provider. */
  apiKey: string | null;
  /** Why such a sign-in has just failed. */
  failure: Error | null;
  changeKey(this: void, key: string, keep?: boolean): void;
  children: ReactNode;
}

function Connection(props: GateProps) {
  const [client] = useState(() => connect(props.apiKey ?? createTokenSource()));
  const [queries] = useState(createQueries);
  return (
    <QueryClientProvider client={queries}>
      <Gate client={client} {...props} />
    </QueryClientProvider>
  );
}

function Gate({ client, apiKey, failure, changeKey, children }: GateProps & { client: Client }) {
  const identity = useQuery({
    queryKey: IDENTITY,
    queryFn: () => client.me(),
    refetchInterval({ state: { data, error } }) {
      if (isUnauthorized(error)) return false;
      return data === undefined ? REFRESH_MS : Boolean(data.caller?.person) && PERSON_REFRESH_MS;
    },
  });
  const lastError = useLastError(identity);
  const refusal = isUnauthorized(lastError) ? lastError : null;
  const signOut = () => changeKey("");

  async function signIn(key: string, keep: boolean) {
    const { caller } = await connect(key).me();
    if (!caller?.person && !caller?.scopes.length)
      throw new Error("This is a browser token. The console needs an API key.");
    changeKey(key, keep);
  }

  if (refusal || identity.data?.caller === null) {
    return (
      <SignIn findProvider={() => connect("").signInProvider()} signIn={signIn}>
        {failure ? (
          <Refused error={failure} />
        ) : refusal && apiKey === null ? (
          <Notice tone="warn" title="Sign in again" action={<button onClick={signOut}>Sign out</button>}>
            {refusal.message}.
          </Notice>
        ) : (
          refusal && (
            <Notice tone="warn" title="Your key no longer works">
              It was revoked, or it expired.
            </Notice>
          )
        )}
      </SignIn>
    );
  }
  if (!identity.data)
    return (
      <Entrance>
        <Loaded query={identity} what="the console">
          {() => null}
        </Loaded>
        {apiKey !== "" && lastError && <button onClick={signOut}>Sign out</button>}
      </Entrance>
    );
  return <SessionContext value={sessionOf(client, identity.data, signOut)}>{children}</SessionContext>;
}

function sessionOf(client: Client, { auth, caller }: Identity, signOut: () => void): Session {
  const { name = "", tenant = "", scopes = [], roles = [], agents, person = null } = caller ?? {};
  const standings: Standing[] = [...scopes];
  if (person && scopes.length === 0 && agents?.length !== 0) standings.push("user");
  if (person && roles.some((role) => !role.startsWith("taskfleet:"))) standings.push("approver");
  const owner = person ? JSON.stringify([tenant, person.id]) : tenant;
  return {
    client,
    may: (...wanted) => wanted.some((each) => standings.includes(each)),
    account:
      auth === "keys" && caller
        ? { name: person?.name ?? name, tenant, owner, isPerson: person !== null, signOut }
        : null,
  };
}

/** A gateway that has frozen must not pass for one with no news. Streams bring a signal, and notice silence themselves. */
function connect(apiKey: ClientOptions["apiKey"]): Client {
  return createClient({
    url: ownUrl(),
    apiKey,
    fetch: (url, request) => fetch(url, { ...request, signal: request?.signal ?? AbortSignal.timeout(PATIENCE_MS) }),
  });
}

const isUnauthorized = (error: unknown): boolean => error instanceof GatewayError && error.status === 401;

/** Whatever is on the screen is read again every few seconds, and after every action. */
function createQueries(): QueryClient {
  const queries: QueryClient = new QueryClient({
    // A gateway on this machine answers although the browser thinks that it is offline.
    defaultOptions: {
      queries: { refetchInterval: REFRESH_MS, retry: false, networkMode: "always" },
      mutations: { networkMode: "always" },
    },
    mutationCache: new MutationCache({ onSettled: () => void queries.invalidateQueries() }),
    queryCache: new QueryCache({
      onError(error, { queryKey }) {
        if (isUnauthorized(error) && queryKey[0] !== IDENTITY[0])
          void queries.invalidateQueries({ queryKey: IDENTITY });
      },
    }),
  });
  return queries;
}
