import { MutationCache, QueryCache, QueryClient, QueryClientProvider, useQuery } from "@tanstack/react-query";
import { createContext, use, useState, type ReactNode } from "react";
import { z } from "zod";
import { createClient, GatewayError, type Client, type Identity, type Scope } from "../../../sdk/client/index.ts";
import { useLastError } from "../parts/last-error.ts";
import { Loaded } from "../parts/loaded.tsx";
import { Entrance, SignIn } from "./sign-in.tsx";
import { forgetAllBut, useStored } from "./stored.ts";

const REFRESH_MS = 3_000;
const PATIENCE_MS = 15_000;
const IDENTITY = ["identity"];

interface Session {
  client: Client;
  /** Whether the caller has any of these scopes. */
  may(this: void, ...scopes: Scope[]): boolean;
  /** Null if the gateway has no keys. */
  key: { name: string; tenant: string; signOut(this: void): void } | null;
}

const SessionContext = createContext<Session | null>(null);

export function useSession(): Session {
  const session = use(SessionContext);
  if (!session) throw new Error("useSession needs a SessionProvider");
  return session;
}

/** Shows its children once the gateway lets this browser in, and the sign-in until then. */
export function SessionProvider({ children }: { children: ReactNode }) {
  const [tabKey, setTabKey] = useStored(sessionStorage, "key", z.string(), "");
  const [keptKey, setKeptKey] = useStored(localStorage, "key", z.string(), "");
  const apiKey = tabKey || keptKey;

  function changeKey(key: string, keep = false) {
    if (!key) forgetAllBut("theme");
    setTabKey(keep ? "" : key);
    setKeptKey(keep ? key : "");
  }

  // Each key gets a cache of its own, so that nothing read with one is shown under another.
  return (
    <Connection key={apiKey} apiKey={apiKey} changeKey={changeKey}>
      {children}
    </Connection>
  );
}

interface GateProps {
  changeKey(this: void, key: string, keep?: boolean): void;
  children: ReactNode;
}

function Connection({ apiKey, ...props }: GateProps & { apiKey: string }) {
  const [client] = useState(() => connect(apiKey));
  const [queries] = useState(createQueries);
  return (
    <QueryClientProvider client={queries}>
      <Gate client={client} {...props} />
    </QueryClientProvider>
  );
}

function Gate({ client, changeKey, children }: GateProps & { client: Client }) {
  const identity = useQuery({
    queryKey: IDENTITY,
    queryFn: () => client.me(),
    refetchInterval: ({ state }) => state.data === undefined && !isUnauthorized(state.error) && REFRESH_MS,
  });
  const revoked = isUnauthorized(useLastError(identity));

  async function signIn(key: string, keep: boolean) {
    const { caller } = await connect(key).me();
    if (!caller?.scopes.length) throw new Error("This is a browser token. The console needs an API key.");
    changeKey(key, keep);
  }

  if (revoked || identity.data?.caller === null) return <SignIn revoked={revoked} signIn={signIn} />;
  if (!identity.data)
    return (
      <Entrance>
        <Loaded query={identity} what="the console">
          {() => null}
        </Loaded>
      </Entrance>
    );
  return <SessionContext value={sessionOf(client, identity.data, () => changeKey(""))}>{children}</SessionContext>;
}

function sessionOf(client: Client, { auth, caller }: Identity, signOut: () => void): Session {
  return {
    client,
    may: (...scopes) => scopes.some((scope) => caller?.scopes.includes(scope)),
    key: auth === "keys" && caller ? { ...caller, signOut } : null,
  };
}

/** A gateway that has frozen must not pass for one with no news. Streams bring a signal, and notice silence themselves. */
function connect(apiKey: string): Client {
  return createClient({
    url: new URL(".", location.href).href,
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
