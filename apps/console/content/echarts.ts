import { BarChart, LineChart, PieChart, ScatterChart } from "echarts/charts";
import { DatasetComponent, GridComponent, LegendComponent, TitleComponent, TooltipComponent } from "echarts/components";
import { init, use, type ECharts, type EChartsCoreOption } from "echarts/core";
import { CanvasRenderer } from "echarts/renderers";
import { z } from "zod";
import type { Theme } from "../session/theme.tsx";

use([BarChart, LineChart, PieChart, ScatterChart, CanvasRenderer]);
use([DatasetComponent, GridComponent, LegendComponent, TitleComponent, TooltipComponent]);

const PALETTES = {
  light: {
    series: ["#3556d8", "#d9480f", "#0f8a6a", "#8b46c9", "#b07d00", "#1287a8", "#c2336f", "#667085"],
    text: "#161a23",
    muted: "#5a6272",
    line: "#e2e5eb",
    surface: "#ffffff",
  },
  dark: {
    series: ["#7f9bff", "#ff8f66", "#4cc9a0", "#c196f2", "#e6bd55", "#55c2e0", "#f283b0", "#98a2b3"],
    text: "#e7eaf0",
    muted: "#9aa3b4",
    line: "#282e3b",
    surface: "#161a22",
  },
};

/** An empty chart that fills `element`, until `removed` aborts. */
export function drawChart(element: HTMLElement, theme: Theme, removed: AbortSignal): ECharts {
  const { series, text, muted, line, surface } = PALETTES[theme];
  const stroke = { lineStyle: { color: line } };
  const axis = {
    axisLine: stroke,
    axisTick: stroke,
    splitLine: stroke,
    axisLabel: { color: muted, hideOverlap: true },
  };
  const chart = init(element, {
    color: series,
    animation: false,
    textStyle: { color: muted, fontFamily: getComputedStyle(element).fontFamily },
    title: { textStyle: { color: text, fontSize: 14 }, subtextStyle: { color: muted } },
    legend: { textStyle: { color: muted } },
    tooltip: { backgroundColor: surface, borderColor: line, textStyle: { color: text } },
    grid: { left: 48, right: 24, top: 56, bottom: 56 },
    bar: { barMaxWidth: 56 },
    pie: { label: { color: text } },
    categoryAxis: axis,
    valueAxis: axis,
    timeAxis: axis,
  });
  const sizes = new ResizeObserver(() => chart.resize());
  sizes.observe(element);
  removed.addEventListener("abort", () => {
    sizes.disconnect();
    chart.dispose();
  });
  return chart;
}

/** Its tooltips are painted on the canvas. By default they are HTML. */
export const PAINTED_TOOLTIP = { renderMode: "richText", confine: true };

const oneOrMore = <Item>(item: z.ZodType<Item>) => z.preprocess((value) => [value].flat(), z.array(item));
const Series = z.looseObject({ type: z.enum(["bar", "line", "pie", "scatter"]) });
const free = z.unknown().optional();

/** What is not named here is dropped: links in titles, toolboxes, graphics, and options nested in options. */
const Options = z.object({
  title: oneOrMore(z.object({ text: free, subtext: free, left: free, top: free })).optional(),
  series: oneOrMore(Series),
  dataset: free,
  legend: free,
  grid: free,
  xAxis: free,
  yAxis: free,
});

/** The part of an agent's options that can only paint. */
export function inertOptions(given: unknown): EChartsCoreOption {
  const { data: options } = Options.safeParse(given);
  if (!options) throw new Error("The console draws bar, line, pie and scatter series.");
  return { ...options, tooltip: { ...PAINTED_TOOLTIP, trigger: options.xAxis ? "axis" : "item" } };
}
