import { stemmer } from "stemmer";
import type { z } from "zod";
import { remember, type Tool } from "../../../sdk/index.ts";
import { clean, inLanguageOf, type Say } from "../../offline/language.ts";
import { chartGenerator } from "../tools/chart.ts";
import { dataCleaner } from "../tools/data-cleaner.ts";
import { fileSystem } from "../tools/files.ts";
import { httpRequest } from "../tools/http-request.ts";
import { knowledgeSearch } from "../tools/knowledge.ts";
import { pythonSandbox } from "../tools/python.ts";
import { sqlChange } from "../tools/sql/change.ts";
import { sqlQuery } from "../tools/sql/query.ts";
import { webSearch } from "../tools/web-search.ts";
import type { Result } from "../worksheet.ts";

/** One subtask of the offline engine's plan. Each follows the one before it. */
interface Step {
  goal: string;
  /** Undefined if the results so far give nothing to go on with. */
  call(results: Result[]): { tool: string; arguments: Record<string, unknown> } | undefined;
}

function step<Input extends z.ZodObject>(
  goal: string,
  tool: Tool<Input>,
  input: z.input<Input> | ((results: Result[]) => z.input<Input> | undefined),
): Step {
  return {
    goal,
    call(results) {
      const given = typeof input === "function" ? input(results) : input;
      return given && { tool: tool.name, arguments: given };
    },
  };
}

const CHART_PREFERENCE = "chart type";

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

function kindIn(text: string): (typeof KINDS)[number][0] | undefined {
  return KINDS.find(([, word]) => word.test(text))?.[0];
}

/** "Chart <table> by <column>": the total of its `amount`, or else the number of its rows. */
function chartSteps(text: string, profile: Record<string, string>, say: Say): Step[] | undefined {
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

/** Only chooses the tool. Postgres decides what each may do. */
const CHANGES_ROWS = /^(?:\s|--.*\n)*(?:insert|update|delete|merge)\b|^with\b[^]*\)\s*(?:insert|update|delete)\b/i;
const RUN = "(?:(?:run|execute)(?: this| the following| some)? |(?:运行|执行)(?:一下|这[段条个]|以下)? ?)";

/** A request that names its work, by the words that begin it. The rest of it is the tool's input, as it was typed. */
interface Form {
  opening: string;
  /** Asked if there is no rest. */
  question?: [string, string];
  step(rest: string, say: Say): Step;
}

const FORMS: Form[] = [
  {
    opening: `${RUN}sql(?: query| statement| ?语句| ?查询)?`,
    question: ["What is the SQL?", "要运行的 SQL 是什么？"],
    step: (sql, say) =>
      step<z.ZodObject>(say("Run the SQL", "运行 SQL"), CHANGES_ROWS.test(sql) ? sqlChange : sqlQuery, { sql }),
  },
  {
    opening: `${RUN}python(?: code| ?代码)?`,
    question: ["What is the code?", "要运行的代码是什么？"],
    step: (code, say) => step(say("Run the code", "运行代码"), pythonSandbox, { code }),
  },
  {
    opening:
      "search (?:in )?the knowledge ?base(?: for| about)?|在?知识库[中里]?(?:搜索|查找|查询)|(?:搜索|查询)知识库",
    question: ["What shall I search for?", "要搜索什么？"],
    step: (query, say) => step(say("Search the documents", "搜索文档"), knowledgeSearch, { query, limit: 3 }),
  },
  {
    opening: "search the web(?: for)?|(?:在?网上|上网|联网)搜索",
    question: ["What shall I search for?", "要搜索什么？"],
    step: (query, say) => step(say("Search the web", "搜索网页"), webSearch, { query }),
  },
  {
    opening: "(?:repair|fix|clean)(?: this| the following)? json|修复(?:这[段个]|以下)? ?json",
    question: ["What is the JSON?", "要修复的 JSON 是什么？"],
    step: (text, say) => step(say("Repair the JSON", "修复 JSON"), dataCleaner, { text }),
  },
  {
    opening: "(?:fetch|get|获取|请求)(?= ?https?://)",
    step: (url, say) => step(say("Fetch the address", "请求该地址"), httpRequest, { url }),
  },
  {
    opening: "list (?:the |my )?(?:workspace )?files(?: in the workspace)?\\W*$|列出(?:工作区的?)?文件\\p{P}*$",
    step: (_, say) => step(say("List the files", "列出文件"), fileSystem, { operation: "list" }),
  },
  {
    opening: "read (?:the )?(?:workspace )?file|读取(?:工作区的?)?文件",
    question: ["Which file?", "读取哪个文件？"],
    step: (path, say) => step(say("Read the file", "读取文件"), fileSystem, { operation: "read", path }),
  },
  {
    opening: "write (?:to )?(?:the )?(?:workspace )?file|写入(?:工作区的?)?文件",
    question: ['What shall I write? Give it as "path: text".', "写入什么？请按“路径：内容”给出。"],
    step(rest, say) {
      const [, path = rest, content] = /^([^:：\n]+)[:：]\s*([^]*)$/.exec(rest) ?? [];
      return step(say("Write the file", "写入文件"), fileSystem, { operation: "write", path, content });
    },
  },
  {
    opening: "remember(?: that)?|(?=i prefer )|记住|(?=我更?喜欢)",
    question: ["What shall I remember?", "要记住什么？"],
    step(value, say) {
      const kind = /chart|图/i.test(value) && !/\b(?:not|never)\b|n['’]t|不/i.test(value) && kindIn(value);
      const preference = kind ? { key: CHART_PREFERENCE, value: kind } : { key: value.slice(0, 64), value };
      return step(say("Store the preference", "保存偏好"), remember, preference);
    },
  },
];

/** The steps for a request, or the question to ask first. No steps: the rules do not understand it. */
export function readRequest(
  text: string,
  answer: string | undefined,
  profile: Record<string, string>,
): { steps: Step[]; question?: string; say: Say } {
  for (const form of FORMS) {
    const opening = new RegExp(`^\\s*(?:please |请|帮我)*(?:${form.opening})[ \\t]*[:：,，]?`, "iu").exec(text)?.[0];
    if (opening === undefined) continue;
    // Code and queries may be in any language, so the opening says which one to answer in.
    const say = inLanguageOf(opening.trim() || text);
    const rest = unfenced(text.slice(opening.length)).replace(/^[.。?？]$/, "") || unfenced(answer ?? "");
    if (!rest && form.question) return { steps: [], question: say(...form.question), say };
    return { steps: [form.step(rest, say)], say };
  }
  const say = inLanguageOf(text);
  return { steps: chartSteps(text, profile, say) ?? [], say };
}

function unfenced(text: string): string {
  const trimmed = text.trim();
  const fenced = /^```(?:\w*\r?\n)?([^]*)```$/.exec(trimmed) ?? /^`([^`]*)`$/.exec(trimmed);
  return fenced?.[1]?.trim() ?? trimmed;
}
