const PING = ": working\n\n";
const PINGS_IN_A_SILENCE = 5;
const SLOWEST_PING_MS = 1_000;

/**
 * Turns a JSON reply that is slow to come into an event stream, which has comments as pings and then the reply.
 * So a worker can tell a long call, or one that waits its turn, from a connection that has gone silent.
 */
export function withPings(reply: Promise<Response>, silenceMs: number): Promise<Response> {
  const everyMs = Math.min(SLOWEST_PING_MS, silenceMs / PINGS_IN_A_SILENCE);
  return new Promise((resolve, reject) => {
    const slow = setTimeout(() => resolve(streamed(reply, everyMs)), everyMs);
    reply.finally(() => clearTimeout(slow)).then(resolve, reject);
  });
}

function streamed(reply: Promise<Response>, everyMs: number): Response {
  const json = reply.then((response) => response.text()).catch(() => "");
  let send: ((text: string, isLast?: boolean) => void) | undefined;
  const body = new ReadableStream<Uint8Array>({
    start(stream) {
      send = (text, isLast) => {
        stream.enqueue(Buffer.from(text));
        if (isLast) stream.close();
      };
      send(PING);
    },
    cancel: () => void (send = undefined),
  });
  const pinging = setInterval(() => send?.(PING), everyMs);
  void json.then((text) => {
    clearInterval(pinging);
    send?.(`data: ${text}\n\n`, true);
  });
  // The last header stops nginx from holding the pings back.
  const headers = { "Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no" };
  return new Response(body, { headers });
}
