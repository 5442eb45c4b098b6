import { runProgram } from "./processes.ts";
import { SetupError } from "../../../shared/errors.ts";

export interface Account {
  uid: number;
  gid: number;
}

export const isRoot = () => process.getuid?.() === 0;

/** Postgres refuses to run as root, so root runs it under another account. Anyone else runs it as themselves. */
export async function postgresAccount(): Promise<Account | undefined> {
  if (!isRoot()) return undefined;
  for (const name of ["postgres", "nobody"]) {
    const [uid, gid] = await Promise.all([runProgram("id", ["-u", name]), runProgram("id", ["-g", name])]);
    if (uid.ok && gid.ok) return { uid: Number(uid.output), gid: Number(gid.output) };
  }
  throw new SetupError("Postgres cannot run as root, and there is no other account for it. Run: useradd -r postgres");
}
