// Watching the fleet: stored metrics, traces, and their export.

export { submitOperation } from "./export/operations.ts";
export { readTraceparent, traceparent } from "./export/trace-ids.ts";
export { forgetOldMeasurements } from "./metrics/measurements.ts";
export { readMetrics } from "./metrics/read-metrics.ts";
export { openTelemetry, type Telemetry } from "./telemetry.ts";
export { readTrace } from "./traces/read-trace.ts";
export { storedPrompt } from "./traces/stored-prompt.ts";
