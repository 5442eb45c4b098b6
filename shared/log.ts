import { destination, pino, type Logger } from "pino";

export type Log = Logger;

/** Logs go to stderr, because stdout carries a command's result, or MCP itself. */
export function createLog(level: string): Log {
  return pino({ level }, destination(2));
}
