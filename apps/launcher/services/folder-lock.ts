import { once } from "node:events";
import { link, mkdir, readdir, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { join } from "node:path";
import { z } from "zod";
import { hasCode } from "../error-code.ts";
import { freePort, isListening, loopback } from "./ports.ts";
import { isRunning } from "./processes.ts";
import { readState, writeState } from "./state-file.ts";

const Claim = z.object({ pid: z.int(), port: z.int() });

export type LockResult = { release(this: void): void } | { heldBy: number };

/**
 * A lock that is released when its process ends, even by SIGKILL. The holder writes a claim with its pid and a port
 * that it listens on. The pid alone would not do, because another process may have it after a reboot. Claims are
 * numbered files, and the highest is the one in force. When two processes find that its holder is dead, both try to
 * create the next number, and only one can.
 */
export async function tryLock(folder: string): Promise<LockResult> {
  await mkdir(folder, { recursive: true });
  const port = await freePort();
  const listener = createServer((socket) => socket.destroy());
  await once(listener.listen(port, loopback).unref(), "listening");
  const draft = join(folder, `draft-${port}`);
  await writeState(draft, { pid: process.pid, port });
  try {
    for (;;) {
      const { number, heldBy } = await latestClaim(folder);
      if (heldBy !== undefined) {
        listener.close();
        return { heldBy };
      }
      try {
        await link(draft, join(folder, String(number + 1)));
      } catch (error) {
        if (hasCode(error, "EEXIST")) continue;
        throw error;
      }
      await rm(join(folder, String(number - 1)), { force: true });
      return { release: () => void listener.close() };
    }
  } finally {
    await rm(draft);
  }
}

async function latestClaim(folder: string): Promise<{ number: number; heldBy: number | undefined }> {
  const number = Math.max(0, ...(await readdir(folder)).map(Number).filter(Number.isInteger));
  const claim = await readState(join(folder, String(number)), Claim);
  const alive = claim && isRunning(claim.pid) && (await isListening(claim.port));
  return { number, heldBy: alive ? claim.pid : undefined };
}

/** The pid of the process that holds the lock, if one does. */
export async function lockHolder(folder: string): Promise<number | undefined> {
  try {
    return (await latestClaim(folder)).heldBy;
  } catch (error) {
    if (hasCode(error, "ENOENT")) return undefined;
    throw error;
  }
}
