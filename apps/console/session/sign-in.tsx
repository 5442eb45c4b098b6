import { useMutation, useQuery } from "@tanstack/react-query";
import { useState, type ReactNode } from "react";
import type { SignInProvider } from "../../../sdk/client/index.ts";
import logo from "../logo.svg";
import { useLastError } from "../parts/last-error.ts";
import { useTitle } from "../parts/layout.tsx";
import { Notice, Refused } from "../parts/notice.tsx";
import { beginSignIn } from "./company-sign-in.ts";

export function Entrance({ children }: { children: ReactNode }) {
  return (
    <main className="entrance">
      <div className="stack">
        <h1 className="brand">
          <img src={logo} alt="" width={32} height={32} />
          Taskfleet
        </h1>
        {children}
      </div>
    </main>
  );
}

interface SignInProps {
  findProvider(this: void): Promise<SignInProvider | null>;
  signIn(this: void, key: string, keep: boolean): Promise<void>;
  /** Why this browser is not signed in, if there is more to say than that it never was. */
  children: ReactNode;
}

export function SignIn({ findProvider, signIn, children }: SignInProps) {
  useTitle("Sign in");
  const [typed, setTyped] = useState("");
  const [keep, setKeep] = useState(false);
  const attempt = useMutation({ mutationFn: async () => signIn(keyIn(typed), keep) });
  // The form for a key does not wait for this, so it works while the provider is away.
  const offer = useQuery({ queryKey: ["provider"], queryFn: findProvider });
  const provider = offer.data;
  const away = useLastError(offer);
  const leaving = useMutation({ mutationFn: beginSignIn });

  return (
    <Entrance>
      <form className="card stack padded" action={() => attempt.mutate()}>
        <h2>Sign in</h2>
        {attempt.isIdle && leaving.isIdle && children}
        {provider ? (
          <>
            <button type="button" className="primary" onClick={() => leaving.mutate(provider)}>
              Continue with your company account
            </button>
            <Refused error={leaving.error} />
            <p className="muted">or with a key</p>
          </>
        ) : (
          away && <Notice tone="warn" title={away.message} />
        )}
        <label className="field">
          <span>API key</span>
          <input
            type="password"
            autoComplete="current-password"
            autoFocus
            required
            value={typed}
            onChange={(event) => setTyped(event.target.value)}
          />
        </label>
        <label className="check">
          <input type="checkbox" checked={keep} onChange={(event) => setKeep(event.target.checked)} />
          Stay signed in on this browser
        </label>
        <Refused error={attempt.error} />
        <button className={provider ? undefined : "primary"} disabled={attempt.isPending}>
          Sign in
        </button>
      </form>
      <p className="muted">
        No key yet? On the server, run <code>taskfleet keys create --scopes tasks,approve,admin,deployment</code>
      </p>
    </Entrance>
  );
}

/** A key is often pasted with the quotes or the `Bearer` that stood around it. */
function keyIn(typed: string): string {
  const key = /^[\s"']*(?:bearer\s+)?([\w.~+/=-]+)[\s"',]*$/i.exec(typed)?.[1];
  if (!key) throw new Error("That is not an API key. A key is one word, with no spaces.");
  return key;
}
