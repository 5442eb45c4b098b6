import {
  argumentsText,
  dataEvent,
  scriptedTokens,
  sign,
  startScriptedModel,
  isUsersText,
  textOf,
  type Rule,
  type Script,
  type ScriptedError,
  type ScriptedModel,
  type ScriptedReply,
  type WireFormat,
} from "./scripted-model.ts";

export const geminiSignature = (tool: string) => `signed-${sign(tool)}`;

/**
 * The first call of each step since the user last spoke must come back with its signature, or with the placeholder.
 * ai.google.dev/gemini-api/docs/thought-signatures
 */
export function checkSignatures(firstCalls: { name: string; signature: string | undefined }[]): string | undefined {
  for (const { name, signature } of firstCalls) {
    if (!signature) return `Function call is missing a thought_signature in functionCall parts: ${name}`;
    if (![geminiSignature(name), "skip_thought_signature_validator"].includes(signature))
      return "Corrupted thought signature.";
  }
  return undefined;
}

export const geminiError = ({ status, message, code = "INVALID_ARGUMENT", details }: ScriptedError) => ({
  error: { code: status, message, status: code, details },
});

const having = (content, field: string) => (content?.parts ?? []).filter((part) => field in part);
const said = ({ parts }) => textOf(parts.filter(({ text = "" }) => isUsersText(text)));
const lastUser = (contents) => contents.findLastIndex((content) => content.role === "user" && said(content) !== "");
const declared = ({ tools = [] }) => tools.flatMap(({ functionDeclarations = [] }) => functionDeclarations);

const rules: Rule[] = [
  ({ body: { contents } }) =>
    checkSignatures(
      contents
        .slice(lastUser(contents))
        .flatMap((content) => having(content, "functionCall").slice(0, 1))
        .map(({ functionCall, thoughtSignature }) => ({ name: functionCall.name, signature: thoughtSignature })),
    ),
  // The rest are from the reference of generateContent, at ai.google.dev/api.
  ({ body: { contents } }) =>
    (contents.length === 0 ||
      contents.some(({ parts }) => parts.length === 0 || parts.some(({ text }) => text === ""))) &&
    "contents is not specified, or has a part with no data",
  ({ body: { contents } }) =>
    contents.some(
      (content, place) =>
        having(content, "functionCall").length !== having(contents[place + 1], "functionResponse").length,
    ) &&
    "Please ensure that the number of function response parts is equal to the number of function call parts of the function call turn.",
  // The next is this stand-in's own, and may be stricter than Gemini.
  ({ body: { contents } }) =>
    contents.some((content) => {
      const responses = having(content, "functionResponse");
      const ids = responses.flatMap(({ functionResponse }) => functionResponse.id ?? []);
      return responses.length > 0 && (responses.length < content.parts.length || new Set(ids).size < ids.length);
    }) && "A function response turn must have one response for each call, and nothing else.",
  ({ body }) =>
    /"(additionalProperties|\$schema|\$ref|const)":/.test(
      JSON.stringify([declared(body).map(({ parameters }) => parameters), body.generationConfig?.responseSchema]),
    ) && "Invalid JSON payload received. Unknown name in 'parameters': Cannot find field.",
];

const gemini: WireFormat = {
  basePath: "/v1beta",
  rules,
  error: geminiError,

  read(body) {
    const { contents, systemInstruction, generationConfig = {} } = body;
    const later = contents.slice(lastUser(contents));
    return {
      system: textOf(systemInstruction?.parts),
      user: lastUser(contents) < 0 ? "" : said(later[0]),
      tools: declared(body).map(({ name }) => name),
      results: later
        .flatMap((content) => having(content, "functionResponse"))
        .map((part) => part.functionResponse.response.content),
      schema: generationConfig.responseSchema ?? generationConfig.responseJsonSchema,
    };
  },

  events({ reasoning, text = [], calls = [], filtered, finishReason = "STOP", tokens = {} }) {
    const chunk = (parts: string[]) =>
      `data: {"candidates":[{"content":{"role":"model","parts":[${parts.join()}]}}]}\n\n`;
    const texts = [
      ...(reasoning ? [{ text: reasoning, thought: true }] : []),
      ...[text].flat().map((piece) => ({ text: piece })),
    ];
    // Written as text, so that a script can send a number that JavaScript would round.
    const made = calls.map((call, place) => {
      const signature = place === 0 ? `,"thoughtSignature":"${geminiSignature(call.name)}"` : "";
      return `{"functionCall":{"name":"${call.name}","args":${argumentsText(call)}}${signature}}`;
    });
    const usageMetadata = {
      promptTokenCount: scriptedTokens.input,
      cachedContentTokenCount: tokens.cached,
      candidatesTokenCount: scriptedTokens.output - (tokens.reasoning ?? 0),
      thoughtsTokenCount: tokens.reasoning,
    };
    return {
      body: [...texts.map((part) => chunk([JSON.stringify(part)])), ...(made.length > 0 ? [chunk(made)] : [])],
      ending: [dataEvent({ candidates: [{ finishReason: filtered ? "SAFETY" : finishReason }], usageMetadata })],
      error: dataEvent(geminiError({ status: 503, message: "Overloaded", code: "UNAVAILABLE" })),
    };
  },
};

/** A local server that speaks Gemini's own API, refuses what Gemini 3 refuses, and says what its script says. */
export function startScriptedGemini(script: Script | (ScriptedReply | string)[] = []): Promise<ScriptedModel> {
  return startScriptedModel(gemini, script);
}
