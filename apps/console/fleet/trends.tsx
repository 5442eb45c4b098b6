import type { MetricsPoint } from "../../../sdk/client/metrics.ts";
import { Canvas, type ChartKit } from "../content/drawings.tsx";
import { duration, roughly } from "../parts/figures.ts";
import { Panel } from "../parts/layout.tsx";

interface Trend {
  title: string;
  type: "bar" | "line";
  unit: "tasks" | "ms";
  /** What to say while every value is zero or missing. */
  blank: string;
  lines: Record<string, (point: MetricsPoint) => number | undefined>;
}

export function Trends({ series, stepSeconds }: { series: MetricsPoint[]; stepSeconds: number }) {
  const trends: Trend[] = [
    {
      title: `Tasks per ${stepSeconds === 60 ? "minute" : roughly(stepSeconds * 1_000)}`,
      type: "bar",
      unit: "tasks",
      blank: "No task ended in this period",
      lines: { Completed: ({ completed }) => completed, Failed: ({ failed }) => failed },
    },
    {
      title: "Latency",
      type: "line",
      unit: "ms",
      blank: "No task completed in this period",
      lines: { p50: ({ latencyMs }) => latencyMs?.p50, p95: ({ latencyMs }) => latencyMs?.p95 },
    },
    {
      title: "Backlog",
      type: "line",
      unit: "tasks",
      blank: "No backlog was seen",
      lines: { Highest: ({ backlog }) => backlog },
    },
    {
      title: "Oldest wait",
      type: "line",
      unit: "ms",
      blank: "No backlog was seen",
      lines: { Highest: ({ oldestWaitMs }) => oldestWaitMs },
    },
  ];

  return (
    <div className="trends">
      {trends.map((trend) => (
        <Panel key={trend.title} title={trend.title}>
          {Object.values(trend.lines).some((read) => series.some(read)) ? (
            <Canvas label={`${trend.title} over time`} options={(kit) => optionsOf(trend, series, kit)} />
          ) : (
            <p className="chart blank">{trend.blank}</p>
          )}
        </Panel>
      ))}
    </div>
  );
}

function optionsOf({ type, unit, lines }: Trend, series: MetricsPoint[], { PAINTED_TOOLTIP }: ChartKit) {
  const format = (value: unknown) =>
    typeof value !== "number" ? "–" : unit === "ms" ? duration(value) : value.toLocaleString();
  return {
    grid: { top: 32, right: 16, bottom: 8, left: 16, outerBoundsMode: "same" },
    legend: { top: 4, right: 12, itemWidth: 10, itemHeight: 10, icon: "circle", show: Object.keys(lines).length > 1 },
    tooltip: { ...PAINTED_TOOLTIP, trigger: "axis", valueFormatter: format },
    xAxis: { type: "time", splitNumber: 3, splitLine: { show: false } },
    yAxis: { type: "value", splitNumber: 3, minInterval: 1, axisLabel: { formatter: format } },
    series: Object.entries(lines).map(([name, read]) => ({
      name,
      type,
      lineStyle: { width: 1.5 },
      stack: type === "bar" ? "ended" : undefined,
      symbol: "circle",
      // A figure that has no neighbours is only a dot.
      symbolSize: series.every((point) => read(point) !== undefined) ? 0 : 4,
      data: series.map((point) => [point.at, read(point) ?? null]),
    })),
  };
}
