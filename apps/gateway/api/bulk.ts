import type { Context } from "hono";
import { z } from "zod";
import { BulkRequest, BulkResult } from "../../../sdk/client/requests.ts";
import { Metadata } from "../../../sdk/client/schemas.ts";
import { Refusal } from "../../../shared/errors.ts";
import { actorOf, type Caller } from "../../../shared/keys/index.ts";
import { cancelAll, retryAll, type BulkAction } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
import { HttpError, publicError } from "../errors.ts";
import { MAX_BODY_BYTES, parse, readJson } from "../http/body.ts";
import { untilClosed, type Env } from "../http/request.ts";
import type { Services } from "../services.ts";
import { filterFor, metadataIn } from "../tasks/filter.ts";
import { findAgent } from "../tasks/find.ts";
import { errors, json, type Api } from "./describe-route.ts";

const Body = z.looseObject({ metadata: Metadata.optional() }, "Expected a JSON object of filters");
const Flat = BulkRequest.omit({ metadata: true }).strip();
const FLAGS = new Map([...["", "true", "1"].map((word) => [word, true] as const), ["false", false], ["0", false]]);

type Act = (action: BulkAction, caller: Caller) => AsyncGenerator<number>;

export function addBulkRoutes(api: Api, services: Services): void {
  function addRoute(verb: string, summary: string, act: Act): void {
    const path = `/api/tasks/${verb}`;
    // It is described apart from its handler, since its filters may come in either of two places.
    api.openAPIRegistry.registerPath({
      method: "post",
      path,
      tags: ["Tasks"],
      summary,
      description:
        "The filters may also be in the query, as for a list. Tasks that come after it begins are left alone.",
      request: { body: json(BulkRequest, "") },
      responses: { 200: json(BulkResult, "It is done"), ...errors },
    });
    api.post(path, allow("tasks"), async (c) => {
      const parameters = await readParameters(c);
      const metadata = metadataIn(parameters, Flat.shape);
      const { dryRun = false, ...filters } = parse(Flat, parameters);
      if (verb === "cancel" && Object.keys({ ...filters, ...metadata }).length === 0) {
        throw new Refusal("invalid_request", 'Give a filter. To cancel every open task, give "state": "open"');
      }
      const filter = filterFor(services, c.var.caller, filters, metadata);
      const left = untilClosed(c);
      const done = await count(services, act({ ...services, filter, dryRun }, c.var.caller), left, dryRun);
      // Only now, since an agent that is no longer registered may still have tasks. A key that is limited to some
      // agents is not told of the others.
      if (done === 0 && filter.agent !== undefined && !filter.agents) await findAgent(services, filter.agent);
      return c.json({ count: done }, 200);
    });
  }

  addRoute("retry", "Retry every failed task that fits a filter", (action, caller) =>
    retryAll(action, services.queueLimit, actorOf(caller)),
  );
  addRoute("cancel", "Cancel every open task that fits a filter", cancelAll);
}

/** Those of the query and of the body together. Two values for one are refused, since the caller may have meant both. */
async function readParameters(c: Context<Env, string>): Promise<Record<string, unknown>> {
  const { metadata = {}, ...body } = parse(Body, await readJson(c, MAX_BODY_BYTES, {}));
  const given: [string, unknown][] = [
    ...Array.from(new URL(c.req.url).searchParams, ([name, text]): [string, unknown] => [
      name,
      name === "dryRun" ? (FLAGS.get(text) ?? text) : text,
    ]),
    ...Object.entries(body),
    ...Object.entries(metadata).map(([key, value]): [string, unknown] => [`metadata.${key}`, value]),
  ];
  const parameters = new Map<string, unknown>();
  for (const [name, value] of given) {
    if (parameters.has(name) && parameters.get(name) !== value) {
      throw new Refusal("invalid_request", `${JSON.stringify(name)} is given twice, and takes one value`);
    }
    parameters.set(name, value);
  }
  return Object.fromEntries(parameters);
}

/** It stops between two batches once the caller has left, or its key is revoked. An error says how far it had come. */
async function count(
  { log }: Services,
  batches: AsyncGenerator<number>,
  left: AbortSignal,
  dryRun: boolean,
): Promise<number> {
  let done = 0;
  try {
    for await (const more of batches) {
      done += more;
      if (left.aborted) throw new HttpError("unavailable", "The request was cut off");
    }
    return done;
  } catch (error) {
    const { code, message, headers } = publicError(error, log);
    const progress = dryRun ? "" : `. ${done} tasks were done before that: repeat the request for the rest`;
    throw new HttpError(code, message + progress, headers);
  }
}
