import type { Tool } from "../../../sdk/index.ts";
import { chartGenerator } from "./chart.ts";
import { dataCleaner } from "./data-cleaner.ts";
import { fileSystem } from "./files.ts";
import { httpRequest } from "./http-request.ts";
import { knowledgeSearch } from "./knowledge.ts";
import { pythonSandbox } from "./python.ts";
import { sqlChange } from "./sql/change.ts";
import { sqlQuery } from "./sql/query.ts";
import { webSearch } from "./web-search.ts";

export const analystTools: Tool[] = [
  sqlQuery,
  sqlChange,
  pythonSandbox,
  knowledgeSearch,
  webSearch,
  chartGenerator,
  fileSystem,
  dataCleaner,
  httpRequest,
];
