import { z } from "zod";
import { defineTool, ToolError } from "../../../sdk/index.ts";

const MAX_POINTS = 200;
const DIAGRAM =
  /^(flowchart|graph|sequenceDiagram|classDiagram|stateDiagram|erDiagram|journey|gantt|pie|quadrantChart|mindmap|timeline|gitGraph|xychart|sankey)\b/;
/** These would let a diagram change its viewer's settings, or run a script there. */
const DIRECTIVE = /%%\s*\{|(?:^|;)[ \t]*(?:click|callback|links?)[ \t]+\w/m;

const Label = z.string().max(200);
const Input = z.object({
  type: z.enum(["bar", "line", "pie", "mermaid"]),
  title: Label,
  labels: z
    .array(z.union([Label, z.number()]))
    .max(MAX_POINTS)
    .nullish()
    .describe("The categories, or the slices"),
  series: z
    .array(z.object({ name: Label, values: z.array(z.number().nullable()).max(MAX_POINTS) }))
    .max(10)
    .nullish()
    .describe("One value for each label. A pie has one series."),
  mermaid: z.string().max(10_000).nullish().describe("For the type mermaid: the diagram's source"),
});

export const chartGenerator = defineTool({
  name: "chart_generator",
  description:
    "Draw a bar, line or pie chart from values that another tool returned, or a Mermaid diagram. The user is shown it beside the answer.",
  kind: "read",
  input: Input,
  output: z.object({ echarts: z.record(z.string(), z.unknown()).optional(), mermaid: z.string().optional() }),
  run: (input) => (input.type === "mermaid" ? { mermaid: diagram(input.mermaid ?? "") } : { echarts: options(input) }),
});

function options({ type, title, ...data }: z.infer<typeof Input>): Record<string, unknown> {
  const labels = data.labels?.map(String) ?? [];
  const series = data.series ?? [];
  const [first] = series;
  if (!first || labels.length === 0) throw invalid(`A ${type} chart needs labels and series`);
  const uneven = series.find(({ values }) => values.length !== labels.length);
  if (uneven) throw invalid(`"${uneven.name}" has ${uneven.values.length} values for ${labels.length} labels`);

  if (type === "pie") {
    if (series.length > 1) throw invalid("A pie has one series");
    if (first.values.some((value) => value !== null && value < 0)) throw invalid("A pie cannot show a negative value");
    const slices = labels.map((name, index) => ({ name, value: first.values[index] }));
    return { title: { text: title }, tooltip: { trigger: "item" }, series: [{ type, name: first.name, data: slices }] };
  }
  return {
    title: { text: title },
    tooltip: { trigger: "axis" },
    legend: { show: series.length > 1 },
    xAxis: { type: "category", data: labels },
    yAxis: { type: "value" },
    series: series.map(({ name, values }) => ({ type, name, data: values })),
  };
}

function diagram(given: string): string {
  const source = given
    .trim()
    .replace(/^```\w*\s*([^]*)```$/, "$1")
    .trim();
  if (!DIAGRAM.test(source)) throw invalid('The diagram must begin with its kind, such as "flowchart TD"');
  if (DIRECTIVE.test(source)) throw invalid("The diagram may have no directive, link or click handler");
  return source;
}

function invalid(message: string): ToolError {
  return new ToolError(message, { code: "invalid_arguments" });
}
