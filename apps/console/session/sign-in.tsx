import { useMutation } from "@tanstack/react-query";
import { useState, type ReactNode } from "react";
import logo from "../logo.svg";
import { useTitle } from "../parts/layout.tsx";
import { Notice, Refused } from "../parts/notice.tsx";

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
  /** The key that this browser held no longer works. */
  revoked: boolean;
  signIn(this: void, key: string, keep: boolean): Promise<void>;
}

export function SignIn({ revoked, signIn }: SignInProps) {
  useTitle("Sign in");
  const [typed, setTyped] = useState("");
  const [keep, setKeep] = useState(false);
  const attempt = useMutation({ mutationFn: async () => signIn(keyIn(typed), keep) });

  return (
    <Entrance>
      <form className="card stack padded" action={() => attempt.mutate()}>
        <h2>Sign in</h2>
        {revoked && attempt.isIdle && (
          <Notice tone="warn" title="Your key no longer works">
            It was revoked, or it expired.
          </Notice>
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
        <button className="primary" disabled={attempt.isPending}>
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
