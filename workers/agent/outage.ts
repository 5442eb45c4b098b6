/** Something that the run needs is away for now. The task is tried again later, and keeps its attempts. */
export class Outage extends Error {
  override readonly name = "Outage";
  readonly code: string;
  readonly retryAfterMs: number | undefined;

  constructor(message: string, options: ErrorOptions & { code: string; retryAfterMs?: number }) {
    super(message, options);
    this.code = options.code;
    this.retryAfterMs = options.retryAfterMs;
  }
}
