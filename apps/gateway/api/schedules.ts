import { z } from "zod";
import { pageOf } from "../../../sdk/client/requests.ts";
import { NewSchedule, Schedule, ScheduleQuery } from "../../../sdk/client/schedules.ts";
import { Task } from "../../../sdk/client/schemas.ts";
import { faultInData } from "../../../shared/agents/index.ts";
import { Refusal } from "../../../shared/errors.ts";
import type { Caller } from "../../../shared/keys/index.ts";
import {
  checkSchedule,
  createSchedule,
  deleteSchedule,
  findSchedule,
  isScheduleChanged,
  listSchedules,
  manualSubmission,
  pauseSchedule,
  publicSchedule,
  replaceSchedule,
  resumeSchedule,
  type ScheduleDefinition,
} from "../../../shared/schedules/index.ts";
import { findStillOpen, publicTask, readTaskRow, type StoredTask } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
import { jsonBody } from "../http/body.ts";
import type { Services } from "../services.ts";
import { checkMetadata } from "../tasks/check-request.ts";
import { findAllowedAgent, findTask } from "../tasks/find.ts";
import { submit } from "../tasks/send.ts";
import { body, errors, IdempotencyHeader, json, type Api } from "./describe-route.ts";

const tags = ["Schedules"];
const params = z.object({ name: z.string() });
const responses = { 200: json(Schedule, "The schedule"), ...errors };

const actions = [
  { method: "get", path: "", act: findSchedule, summary: "Get a schedule" },
  { method: "delete", path: "", act: deleteSchedule, summary: "Delete a schedule. Its tasks go on." },
  { method: "post", path: "/pause", act: pauseSchedule, summary: "Make no tasks until the schedule is resumed" },
  { method: "post", path: "/resume", act: resumeSchedule, summary: "Go on from the next tick, running no missed one" },
] as const;

export function addScheduleRoutes(api: Api, services: Services): void {
  const { db } = services;

  api.openapi(
    {
      method: "get",
      path: "/api/schedules",
      tags,
      summary: "List schedules, in order of name",
      middleware: allow("tasks"),
      request: { query: ScheduleQuery },
      responses: { 200: json(pageOf(Schedule), "A page of schedules"), ...errors },
    },
    async (c) => c.json(await listSchedules(db, c.var.caller, c.req.valid("query")), 200),
  );

  api.openapi(
    {
      method: "post",
      path: "/api/schedules",
      tags,
      summary: "Create a schedule",
      description: "Its tasks are listed by `GET /api/tasks?metadata.schedule=<name>`.",
      middleware: [allow("tasks"), jsonBody],
      request: { body: body(NewSchedule) },
      responses: { 201: json(Schedule, "The schedule"), ...errors },
    },
    async (c) => {
      const { caller } = c.var;
      const definition = await define(services, caller, c.req.valid("json"));
      return c.json(publicSchedule(await createSchedule(db, caller.tenant, definition)), 201);
    },
  );

  api.openapi(
    {
      method: "put",
      path: "/api/schedules/{name}",
      tags,
      summary: "Replace a schedule",
      description: "It keeps its pause, and its next tick unless `cron` or `timezone` changes.",
      middleware: [allow("tasks"), jsonBody],
      request: { params, body: body(NewSchedule.partial({ name: true })) },
      responses,
    },
    async (c) => {
      const { caller } = c.var;
      const { name } = c.req.valid("param");
      const given = { name, ...c.req.valid("json") };
      if (given.name !== name) throw new Refusal("invalid_request", "name: A schedule cannot be renamed");
      return c.json(publicSchedule(await replaceSchedule(db, caller, await define(services, caller, given))), 200);
    },
  );

  for (const { method, path, act, summary } of actions) {
    api.openapi(
      {
        method,
        path: `/api/schedules/{name}${path}`,
        tags,
        summary,
        middleware: allow("tasks"),
        request: { params },
        responses,
      },
      async (c) => c.json(publicSchedule(await act(db, c.var.caller, c.req.valid("param").name)), 200),
    );
  }

  api.openapi(
    {
      method: "post",
      path: "/api/schedules/{name}/run",
      tags,
      summary: "Make a schedule's task now, even while it is paused",
      description: "Under `overlap: skip` it is refused while the last task is open.",
      middleware: allow("tasks"),
      request: { params, headers: IdempotencyHeader },
      responses: { 202: json(Task, "The task"), ...errors },
    },
    async (c) => {
      const key = c.req.valid("header")["idempotency-key"];
      return c.json(publicTask(await run(services, c.var.caller, c.req.valid("param").name, key)), 202);
    },
  );
}

async function define(services: Services, caller: Caller, given: NewSchedule): Promise<ScheduleDefinition> {
  const schedule = checkSchedule(given);
  checkMetadata({ ...schedule.metadata, schedule: schedule.name, timezone: schedule.timezone });
  const agent = await findAllowedAgent(services, caller, schedule.agent).catch((error: unknown) => {
    // Here a 404 would say that the schedule is missing.
    const isUnknown = error instanceof Refusal && error.code === "not_found";
    throw isUnknown ? new Refusal("invalid_request", `agent: ${error.message}`) : error;
  });
  const fault = faultInData(agent, schedule.input.data);
  if (fault !== undefined) throw new Refusal("invalid_request", fault);
  return { ...schedule, timezone: schedule.timezone ?? services.settings.timezone };
}

async function run(services: Services, caller: Caller, name: string, key: string | undefined): Promise<StoredTask> {
  const { db } = services;
  // It goes round again only when another change of the schedule has committed.
  for (;;) {
    const schedule = await findSchedule(db, caller, name);
    const submission = manualSubmission(schedule, key);
    if (await readTaskRow(db, caller.tenant, submission.id)) return findTask(services, caller, submission.id);
    await findAllowedAgent(services, caller, schedule.agent);
    const { overlap, lastTaskId } = schedule;
    const [open] = overlap === "skip" && lastTaskId ? (await findStillOpen(db, [lastTaskId])).values() : [];
    if (open) {
      const message = `Task ${open} of the schedule "${name}" is still open, and its overlap is "skip": wait for that task, or cancel it`;
      throw new Refusal("schedule_busy", message);
    }
    try {
      return await submit(services, caller, submission);
    } catch (error) {
      if (!isScheduleChanged(error)) throw error;
    }
  }
}
