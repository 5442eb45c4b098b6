import { stemmer } from "stemmer";
import { clean, type Say } from "../../offline/language.ts";
import { chartGenerator } from "../tools/chart.ts";
import { sqlQuery } from "../tools/sql/query.ts";
import type { Result } from "../worksheet.ts";
import { step, type Step } from "./step.ts";

export const CHART_PREFERENCE = "chart type";

const KINDS = [
  ["pie", /\bpie\b|饼/i],
  ["line", /\bline\b|折线/i],
  ["bar", /\bbar\b|柱/i],
] as const;
const SHAPE = "(?:饼状?图|折线图|柱[状形]图|图表|图)";
const REQUESTS = [
  /^(?:[\w ]{0,30} )?(?:chart|plot|graph)(?: of)?(?: the)?(?: total)? (?<what>\w+) (?:by|per) (?<by>\w+)(?: (?:as|in) an? \w+(?: chart)?)?(?:,? please)?\W*$/i,
  new RegExp(
    `^.{0,8}?[按各每](?<by>.{1,4}?)(?:绘制|画出?|统计|的)?(?<what>销售额?|工单|客户)数?量?的?${SHAPE}\\p{P}*$`,
    "u",
  ),
];
const IN_ENGLISH: Record<string, string> = {
  revenue: "sales",
  销售: "sales",
  销售额: "sales",
  工单: "tickets",
  客户: "customers",
  地区: "region",
  区域: "region",
  产品: "product",
  月: "month",
  月份: "month",
  状态: "status",
  优先级: "priority",
};

export function kindIn(text: string): (typeof KINDS)[number][0] | undefined {
  return KINDS.find(([, word]) => word.test(text))?.[0];
}

/** "Chart <table> by <column>": the total of its `amount`, or else the number of its rows. */
export function chartSteps(text: string, profile: Record<string, string>, say: Say): Step[] | undefined {
  const request = clean(text.slice(0, 200));
  const { what, by } = REQUESTS.map((form) => form.exec(request)).find(Boolean)?.groups ?? {};
  if (!what || !by) return undefined;
  const type = kindIn(text) ?? kindIn(profile[CHART_PREFERENCE] ?? "") ?? "bar";
  const title = say(`${what} by ${by}`, `各${by}${what}`);

  return [
    step(say("List the tables", "列出数据表"), sqlQuery, {}),
    step(say(`Total ${title}`, `统计${title}`), sqlQuery, ([schema]) => {
      const [table, described] = tableIn(schema)?.rows.find(([name]) => isCalled(String(name), what)) ?? [];
      const columns = String(described)
        .split(", ")
        .map((column) => column.split(" ")[0] ?? "");
      const column = columns.find((name) => isCalled(name, by));
      if (typeof table !== "string" || !column) return undefined;
      const measure = columns.includes("amount") ? "sum(amount) AS amount" : "count(*)";
      return { sql: `SELECT "${column}", ${measure} FROM "${table}" GROUP BY 1 ORDER BY 1` };
    }),
    step(say(`Draw a ${type} chart`, "绘制图表"), chartGenerator, ([, totals]) => {
      const { columns = [], rows = [] } = tableIn(totals) ?? {};
      const series = [{ name: columns[1] ?? "", values: rows.map(([, value]) => Number(value)) }];
      return rows.length > 0 ? { type, title, labels: rows.map(([label]) => String(label)), series } : undefined;
    }),
  ];
}

function tableIn(result: Result | undefined) {
  return sqlQuery.output.safeParse(result?.output).data;
}

function isCalled(name: string, word: string): boolean {
  return stemmer(name) === stemmer(IN_ENGLISH[word.toLowerCase()] ?? word);
}
