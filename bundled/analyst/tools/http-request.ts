import { z } from "zod";
import { quoteInexactNumbers } from "../../../sdk/client/index.ts";
import { defineTool, ToolError, type HttpReply, type HttpRequest, type ToolContext } from "../../../sdk/index.ts";
import { providerSettings } from "../../outside/settings.ts";

const MAX_BYTES = 128 * 1024;
const MAX_REDIRECTS = 5;
const REDIRECTS = [301, 302, 303, 307, 308];
/** These would change where or what the request is, or turn a GET into a change that nobody approved. */
const RESERVED_HEADER = /^(host|content-length|transfer-encoding|connection|upgrade|accept-encoding|x-.*method.*)$/i;
const SHOWN_HEADERS = ["content-type", "location", "link", "retry-after", "etag"];
const BAD_CERTIFICATE_OR_HEADER = /CERT|^UNABLE_TO_VERIFY|^ERR_INVALID_(CHAR|HTTP_TOKEN)$/;

const SystemError = z.object({ syscall: z.string().optional(), code: z.string().optional() });
const Url = z.url({ protocol: /^https?$/, error: "Must be an http:// or https:// address" }).max(4000);
const Input = z
  .object({
    url: Url,
    method: z.enum(["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]).default("GET"),
    headers: z.record(z.string(), z.string()).nullish(),
    body: z.unknown().optional().describe("A string is sent as it is, and anything else as JSON"),
  })
  .superRefine(({ method, headers, body }, check) => {
    const refuse = (field: string, message: string): void => check.addIssue({ code: "custom", path: [field], message });
    for (const name of Object.keys(headers ?? {}))
      if (RESERVED_HEADER.test(name)) refuse("headers", `Cannot set ${name}`);
    if (isRead({ method }) && body) refuse("body", `A ${method} has no body`);
    if (JSON.stringify(body ?? "").length > MAX_BYTES) refuse("body", `May have ${MAX_BYTES} characters`);
  });

export const httpRequest = defineTool({
  name: "http_request_tool",
  description: `Call a REST API at a public address. Reads at most ${MAX_BYTES} bytes of the reply. A person approves anything but GET and HEAD.`,
  kind: "external",
  idempotent: { when: isRead },
  input: Input,
  output: z.object({
    status: z.int(),
    url: z.string().describe("After redirects"),
    headers: z.record(z.string(), z.string()),
    body: z.unknown(),
    truncated: z.boolean(),
  }),
  approval: { when: (input) => !isRead(input), summary: ({ method, url }) => `Send ${method} ${url}` },
  async run(input, context) {
    const timeoutMs = providerSettings().TASKFLEET_ANALYST_TIMEOUT_MS;
    const timeout = AbortSignal.timeout(timeoutMs);
    try {
      const { url, reply } = await follow(context, requestOf(input, context, timeout));
      timeout.throwIfAborted();
      const shown = SHOWN_HEADERS.flatMap((name) =>
        reply.headers[name] ? [[name, String(reply.headers[name])] as const] : [],
      );
      return {
        status: reply.status,
        url,
        headers: Object.fromEntries(shown),
        body: bodyOf(reply),
        truncated: !reply.whole,
      };
    } catch (cause) {
      if (!(cause instanceof Error) || cause instanceof ToolError) throw cause;
      if (cause.name === "AddressRefused") throw new ToolError(cause.message, { code: "address_refused" });
      const reason = timeout.aborted ? `no whole reply within ${timeoutMs} ms` : cause.message || "no connection";
      // A request that may have reached the server must not be reported as failed. Any exception but a `ToolError`
      // tells the tool service that the outcome is unknown.
      if (!isRead(input) && !neverSent(cause)) throw new Error(`The request got no reply: ${reason}`, { cause });
      throw new ToolError(`The request failed: ${reason}`, { code: timeout.aborted ? "timeout" : "http_error", cause });
    }
  },
});

function neverSent(error: unknown): boolean {
  if (error instanceof AggregateError) return error.errors.every(neverSent);
  const { syscall, code } = SystemError.safeParse(error).data ?? {};
  return syscall === "connect" || syscall === "getaddrinfo" || BAD_CERTIFICATE_OR_HEADER.test(code ?? "");
}

function isRead({ method }: { method: string }): boolean {
  return method === "GET" || method === "HEAD";
}

function requestOf(input: z.infer<typeof Input>, context: ToolContext, timeout: AbortSignal): HttpRequest {
  const { url, method, body } = input;
  const headers: Record<string, string> = { "user-agent": "Taskfleet" };
  const request = { url, method, headers, maxBytes: MAX_BYTES, signal: AbortSignal.any([context.signal, timeout]) };
  if (!isRead(input)) headers["idempotency-key"] = context.idempotencyKey;
  if (body != null && typeof body !== "string") headers["content-type"] = "application/json";
  for (const [name, value] of Object.entries(input.headers ?? {})) headers[name.toLowerCase()] = value;
  if (body == null || isRead(input)) return request;
  const text = typeof body === "string" ? body : JSON.stringify(body);
  // Node does not frame the body of a DELETE by itself.
  headers["content-length"] = String(Buffer.byteLength(text));
  return { ...request, body: text };
}

/** Each hop is checked as it connects. Only a read is followed, since an approval was for one address. */
async function follow({ http }: ToolContext, request: HttpRequest): Promise<{ url: string; reply: HttpReply }> {
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const reply = await http.send(request);
    const { location } = reply.headers;
    if (!isRead(request) || !location || !REDIRECTS.includes(reply.status)) return { url: request.url, reply };
    const next = new URL(location, request.url);
    if (!Url.safeParse(next.href).success) throw new Error("it was redirected to an address that is not HTTP");
    // Any header may be a credential for the first site.
    const headers = next.origin === new URL(request.url).origin ? request.headers : { "user-agent": "Taskfleet" };
    request = { ...request, url: next.href, headers };
  }
  throw new Error(`it was redirected more than ${MAX_REDIRECTS} times`);
}

function bodyOf({ body, headers }: HttpReply): unknown {
  const type = headers["content-type"] ?? "";
  const text = decode(body, /charset="?([\w-]+)/i.exec(type)?.[1]);
  if (text.includes("\0")) return `(${body.length} bytes that are not text)`;
  try {
    return type.includes("json") ? JSON.parse(quoteInexactNumbers(text)) : text;
  } catch {
    return text;
  }
}

function decode(bytes: Buffer, charset: string | undefined): string {
  try {
    return new TextDecoder(charset).decode(bytes);
  } catch {
    return bytes.toString();
  }
}
