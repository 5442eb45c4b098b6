import type { Client, NewSchedule, Schedule } from "../../../sdk/client/index.ts";
import { localTime, print, printJson, printPage, printTable, type Output } from "./print.ts";
import type { ListOptions } from "./tasks.ts";

const SKIPPED_SINCE: Record<NonNullable<Schedule["lastSkip"]>["reason"], string> = {
  overlap: "its last task was open",
  "no-agent": "its agent was not registered",
};

export async function listCommand(client: Client, { json, ...query }: ListOptions & { agent?: string }): Promise<void> {
  const page = await client.schedules(query);
  if (json) return printJson(page);
  printPage(page, "No schedules.", {
    NAME: ({ name }) => name,
    CRON: ({ cron }) => cron,
    ZONE: ({ timezone }) => timezone,
    AGENT: ({ agent }) => agent,
    NEXT: ({ nextAt }) => (nextAt ? localTime(nextAt) : "paused"),
    LAST: lastOf,
  });
}

function lastOf({ lastTask, lastSkip }: Schedule): string {
  if (lastSkip && lastSkip.at > (lastTask?.at ?? "")) return `${localTime(lastSkip.at)} skipped (${lastSkip.reason})`;
  return lastTask ? localTime(lastTask.at) : "never";
}

export async function showCommand(client: Client, name: string, { json }: Output): Promise<void> {
  const schedule = await client.schedule(name);
  if (json) return printJson(schedule);
  const { cron, timezone, nextAt, data, metadata, skips, lastSkip } = schedule;
  const fields = {
    Schedule: `${name}${schedule.source === "config" ? ", of the config" : ""}`,
    Cron: `${cron} in ${timezone}`,
    Next: nextAt ? localTime(nextAt) : "none: it is paused",
    Agent: schedule.agent,
    Text: schedule.text,
    Data: data !== undefined && JSON.stringify(data),
    Metadata: Object.keys(metadata).length > 0 && JSON.stringify(metadata),
    Overlap: schedule.overlap,
    Skipped: lastSkip && `${skips}, the last at ${localTime(lastSkip.at)}, since ${SKIPPED_SINCE[lastSkip.reason]}`,
  };
  const { items: tasks } = await client.list({ metadata: { schedule: name }, parentId: "none", limit: 10 });
  printTable([
    ...Object.entries(fields).flatMap(([field, value]) => (value ? [[field, value]] : [])),
    ...tasks.map(({ id, createdAt, state }) => ["Task", `${id} ${localTime(createdAt)} ${state}`]),
  ]);
}

type DefineOptions = Omit<NewSchedule, "name"> & Output;

export async function createCommand(client: Client, name: string, { json, ...given }: DefineOptions): Promise<void> {
  report(await client.createSchedule({ name, ...given }), json);
}

export async function replaceCommand(client: Client, name: string, { json, ...given }: DefineOptions): Promise<void> {
  report(await client.replaceSchedule({ name, ...given }), json);
}

export async function pauseCommand(client: Client, name: string, { json }: Output): Promise<void> {
  report(await client.pauseSchedule(name), json);
}

export async function resumeCommand(client: Client, name: string, { json }: Output): Promise<void> {
  report(await client.resumeSchedule(name), json);
}

export async function deleteCommand(client: Client, name: string, { json }: Output): Promise<void> {
  const schedule = await client.deleteSchedule(name);
  if (json) printJson(schedule);
  else print(`The schedule ${name} is deleted.`);
}

export async function runCommand(client: Client, name: string, options: Output & { key?: string }): Promise<void> {
  const task = await client.runSchedule(name, { idempotencyKey: options.key });
  if (options.json) printJson(task);
  else print(`Task ${task.id} is ${task.state}.`);
}

function report(schedule: Schedule, json: boolean | undefined): void {
  const { name, nextAt, timezone: timeZone } = schedule;
  if (json) printJson(schedule);
  else if (nextAt === null) print(`The schedule ${name} is paused.`);
  else
    print(`The next tick of ${name} is at ${new Date(nextAt).toLocaleString("sv-SE", { timeZone })} in ${timeZone}.`);
}
