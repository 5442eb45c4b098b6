import { z } from "zod";
import * as kinds from "./setting-kinds.ts";

const protocol = kinds.oneOf("http/protobuf", "http/json", "grpc");
const ratio = "a number from 0 to 1, such as 0.1";
const samplers = ["always_on", "always_off", "traceidratio"] as const;

/** OpenTelemetry's standard variables, as far as the fleet must read them. Its SDK reads the rest, such as headers. */
export const OtlpVariables = z.object({
  OTEL_EXPORTER_OTLP_ENDPOINT: kinds.httpUrl("http://127.0.0.1:4318").optional(),
  OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: kinds.httpUrl("http://127.0.0.1:4318/v1/traces").optional(),
  OTEL_EXPORTER_OTLP_PROTOCOL: protocol.default("http/protobuf"),
  OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: protocol.optional(),
  OTEL_TRACES_EXPORTER: z.string().toLowerCase().optional(),
  OTEL_TRACES_SAMPLER: kinds.oneOf(...samplers, ...samplers.map((name) => `parentbased_${name}`)).default("always_on"),
  OTEL_TRACES_SAMPLER_ARG: z.string().transform(Number).pipe(z.number(ratio).min(0, ratio).max(1, ratio)).default(1),
  OTEL_SDK_DISABLED: z.string().toLowerCase().optional(),
});

export interface OtlpSettings {
  protocol: z.infer<typeof protocol>;
  /** Default: the protocol's own port on this machine. */
  url: string | undefined;
  sampleRatio: number;
}

/** Undefined if no spans are wanted. */
export function otlpSettings(env: z.infer<typeof OtlpVariables>): OtlpSettings | undefined {
  const { OTEL_EXPORTER_OTLP_ENDPOINT: base, OTEL_TRACES_SAMPLER: sampler } = env;
  const chosen = env.OTEL_EXPORTER_OTLP_TRACES_PROTOCOL ?? env.OTEL_EXPORTER_OTLP_PROTOCOL;
  const url = env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT ?? (base && chosen !== "grpc" ? `${base}/v1/traces` : base);
  const wanted = env.OTEL_TRACES_EXPORTER?.split(/[\s,]+/).includes("otlp") ?? url !== undefined;
  if (!wanted || env.OTEL_SDK_DISABLED === "true" || sampler.endsWith("always_off")) return undefined;
  return { protocol: chosen, url, sampleRatio: sampler.endsWith("traceidratio") ? env.OTEL_TRACES_SAMPLER_ARG : 1 };
}
