/** No agent's name begins so. */
export const WEBHOOK_QUEUE = "_webhooks";

/** A job in an agent's queue. It says only which task to look at, and holds nothing that a user wrote. */
export interface TaskJob {
  id: string;
  tenant: string;
  contextId: string;
  rootId: string;
}

/** A job to add once the change that calls for it has committed. */
export interface Dispatch {
  task: TaskJob;
  agent: string;
  jobId: string;
  delayMs: number;
  /** Work that has begun goes ahead of its tenant's new tasks. */
  urgent: boolean;
  /** A tool keeps a place for the task, which stands empty until it runs. */
  hasPlace?: boolean;
}

/** Says that these URLs have deliveries to post. */
export interface WebhookJob {
  urls: string[];
}
