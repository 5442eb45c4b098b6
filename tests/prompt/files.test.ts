import { randomUUID } from "node:crypto";
import { HumanMessage } from "@langchain/core/messages";
import { interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import { createAgent } from "langchain";
import { afterAll, beforeEach, describe, expect, it } from "vitest";
import { z } from "zod";
import type { NewTask, Task } from "../../sdk/client/index.ts";
import { defineAgent, defineMcpServer, defineTool } from "../../sdk/index.ts";
import { startLocalServer } from "../analyst/local-server.ts";
import { startTestFleet } from "../support/fleet.ts";
import { eventsOf } from "../support/notes.ts";
import { startScriptedAnthropic } from "../support/scripted-anthropic.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { file, pdf, png, sample } from "./sample-files.ts";

const [model, claude] = await Promise.all([startScriptedOpenAi(), startScriptedAnthropic()]);
// The fleet may reach `site`, and not `inside`.
const [site, inside, camera] = await Promise.all([startLocalServer(), startLocalServer(), startLocalServer()]);
const visits: string[] = [];
const photo = png();
inside.handle((_, response) => response.end(String(visits.push("inside"))));
site.handle(({ url }, response) => {
  visits.push(url);
  if (url === "/photo") response.end(photo);
  else if (url === "/moved") response.writeHead(302, { location: "/photo" }).end();
  else if (url === "/inward") response.writeHead(302, { location: inside.url }).end();
  else if (url === "/counter") response.end(`Visit ${visits.length}`);
  else if (url === "/huge") response.end(Buffer.alloc(25 * 2 ** 20 + 1, "a"));
  else response.writeHead(404).end();
});
camera.handle(({ body }, response) => {
  const { id, method, params } = JSON.parse(body || "{}");
  const content = [
    { type: "image", mimeType: "image/png", data: photo.toString("base64") },
    { type: "resource", resource: { uri: "file:///log.csv", blob: btoa("lens,35mm") } },
  ];
  const result = {
    initialize: { ...params, capabilities: { tools: {} }, serverInfo: params?.clientInfo },
    "tools/list": { tools: [{ name: "snap", inputSchema: { type: "object" } }] },
    "tools/call": { content, ...(params?.arguments?.structured && { structuredContent: { width: 2 } }) },
  }[method];
  if (id === undefined) return void response.writeHead(method ? 202 : 405).end();
  const answer = result ? { result } : { error: { code: -32601, message: "Method not found" } };
  response.setHeader("content-type", "application/json").end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});

const scan = defineTool({
  name: "scan",
  description: "Scans",
  kind: "read",
  input: z.object({}),
  output: z.object({ found: z.array(z.unknown()) }),
  run: () => ({
    found: [
      file("photo.png", photo, "image/png"),
      file("sales.xlsx", sample("sales.xlsx")),
      { name: "big.iso", mediaType: "application/octet-stream", bytes: "4096" },
    ],
  }),
});
let echoed: object[] = [];
const echo = defineTool({
  name: "echo",
  description: "Gives files",
  kind: "read",
  input: z.object({}),
  output: z.object({ files: z.array(z.unknown()) }),
  run: () => ({ files: echoed }),
});
const tools = [scan, defineMcpServer({ name: "camera", url: camera.url }).tool("snap", { kind: "read" })];
const forms = {
  instructed: { instructions: "Read.", tools },
  graph: { graph: (kit) => createAgent({ model: kit.model, tools: kit.tools }), tools },
  function: { run: async (ctx) => (await ctx.model.invoke(ctx.messages)).text },
};
const onModel = { description: "Reads", model: { name: "openai:m", baseUrl: model.url, apiKey: "k" } };
const onClaude = { description: "Reads", model: { name: "anthropic:m", baseUrl: claude.url, apiKey: "k" } };
const ownModel = new ChatOpenAI({ model: "m", apiKey: "k", configuration: { baseURL: model.url } });
const fleet = await startTestFleet(
  {
    agents: [
      ...Object.entries(forms).flatMap(([name, form]) => [
        defineAgent({ ...onModel, ...form, name }),
        defineAgent({ ...onClaude, ...form, name: `claude-${name}` }),
      ]),
      defineAgent({
        ...onModel,
        name: "own-blocks",
        async run(ctx) {
          const content = [{ type: "image_url", image_url: { url: ctx.text } }];
          return (await ctx.model.invoke([new HumanMessage({ content })])).text;
        },
      }),
      defineAgent({
        name: "small",
        description: "Reads",
        instructions: "Read.",
        tools: [echo],
        model: { ...onModel.model, contextTokens: 8_000 },
      }),
      defineAgent({ name: "own-model", description: "Reads", instructions: "Read.", model: ownModel }),
      defineAgent({ name: "own-graph", description: "Reads", graph: () => createAgent({ model: ownModel }) }),
      defineAgent({
        name: "interrupting",
        description: "Asks",
        graph: () =>
          new StateGraph(MessagesAnnotation)
            .addNode("ask", () => ({ messages: [String(interrupt("Which?"))] }))
            .addEdge(START, "ask")
            .compile(),
      }),
    ],
  },
  { settings: { allowHosts: [{ range: "127.0.0.1/32", port: Number(new URL(site.url).port) }] } },
);
const { client } = fleet;
afterAll(() =>
  fleet.stop().finally(() => Promise.all([model, claude, site, inside, camera].map(async (s) => s.stop()))),
);
beforeEach(() => {
  visits.length = 0;
  for (const each of [model, claude]) each.script(() => "Fine");
});

const sent = (to = model, at = -1) => JSON.stringify(to.requests.at(at)!.body.messages);
const unread = ({ artifacts }: Task) => artifacts.map(({ text }) => text).join("\n");
const base64 = (content: Buffer | string) => Buffer.from(content).toString("base64");
const at = (path: string) => ({ url: new URL(path, site.url).href });
function conversationWith(agent: string) {
  const contextId = randomUUID();
  return (text: string, ...files: NonNullable<NewTask["files"]>) =>
    client.submit({ agent, text, contextId, files, wait: true });
}

describe.each(Object.keys(forms))("%s", (agent) => {
  it("gives a model an image and a PDF, whatever they are labelled, in later turns too", async () => {
    const [image, report] = [png(), pdf("Profit doubled")];
    for (const [name, to] of [[agent, model] as const, [`claude-${agent}`, claude] as const]) {
      const say = conversationWith(name);
      const first = await say("", file("a.jpg", image, "image/jpeg"), file(undefined, report));
      expect(first).toMatchObject({ text: "Fine", artifacts: [] });
      await say("And?");
      expect(to.requests).toHaveLength(2);
      for (const part of ["image/png", base64(image), "application/pdf", base64(report)]) {
        for (const call of [0, 1]) expect(sent(to, call)).toContain(part);
      }
    }
  });

  it("gives it Word, Excel and HTML files as their text", async () => {
    const officeType = "application/vnd.openxmlformats-officedocument.wordprocessingml.document";
    const task = await conversationWith(agent)(
      "Read",
      file("lease.docx", sample("lease.docx"), officeType),
      file(undefined, sample("sales.xlsx"), "text/csv"),
      file("a.html", "<script>track()</script><p>10<sup>3</sup> &amp; more"),
    );
    expect(task.artifacts).toEqual([]);
    const { user } = model.requests[0]!;
    expect(user).toMatch(/Lease for Zoë\s+租金 is due monthly.\s+1. Pay\s+2. Sign.*Attic +950.*picture, not shown/s);
    expect(user).toContain('Sheet: Sales\nCity,Day,Total,Paid\n"Köln, Süd",2024-02-01,0.3,TRUE\n');
    expect(user).toContain("上海,2024-02-02 9:30:00,1200,\n\nSheet: Notes\nAudited,14:05:00");
    expect(user).toContain("[File a.html]\n10^3 & more");
    expect(user.length).toBeLessThan(700);
  });

  it("sends a PDF's text to a model that takes no media, says so of an image, and sends neither again", async () => {
    model.script(() => (/base64/.test(sent()) ? { error: { status: 400, message: "invalid variant" } } : "Fine"));
    const say = conversationWith(agent);
    const first = await say("Look", file("r.pdf", pdf(`Profit doubled ${agent}`)), file("cat.png", png()));
    expect(first.text).toBe("Fine");
    expect(unread(first)).toBe(
      "The file cat.png could not be read: the model did not take this image (invalid variant).",
    );
    expect(sent()).toMatch(/Profit doubled.*cat\.png could not be read/);
    const { spans } = await client.trace(first.id);
    expect(spans.find(({ kind }) => kind === "model")!.leftOut!.join()).toMatch(/r\.pdf, and was sent its text/);

    const before = model.requests.length;
    expect(await say("And?")).toMatchObject({ text: "Fine", artifacts: [] });
    expect(model.requests).toHaveLength(before + 1);
    expect(sent()).toContain("Profit doubled");
  });

  it("fetches a file once, and only where the address guard allows", async () => {
    const say = conversationWith(agent);
    const task = await say("Look", at("/moved"), { name: "secret", url: inside.url }, at("/inward"));
    await say("And?");
    expect(visits.toSorted()).toEqual(["/inward", "/moved", "/photo"]);
    expect(unread(task).match(/has no public address/g)).toHaveLength(2);
    expect(sent()).toContain(base64(photo));
    expect(sent()).not.toMatch(/"url":"http/);
  });
});

it.each([
  ["with a byte-order mark", file("a.csv", "\ufeffGröße;5\r\n", "application/vnd.ms-excel")],
  ["in UTF-16", file("a.txt", Buffer.from("\ufeffGröße;5", "utf16le"))],
  ["in a named encoding", file("a.csv", Buffer.from("Größe;5", "latin1"), "text/csv; charset=windows-1252")],
  ["in UTF-16 that is named", file("a", Buffer.from("Größe;5", "utf16le"), "text/plain; charset=utf-16le")],
  ["that is labelled as an image", file("a.png", "Größe;5", "image/png")],
  ["that is HTML labelled as a PDF", file("x.pdf", "<html><p>Größe;5", "application/pdf")],
  ["whose bytes are a data URL", { bytes: `data:text/plain;base64,${base64("Größe;5")}` }],
  ["whose bytes are wrapped in lines", { bytes: base64("Größe;5").replaceAll(/.{4}/g, "$&\r\n") }],
  ["with no label", file(undefined, "Größe;5")],
  ["in a data URL", { url: `data:text/plain;base64,${base64("Größe;5")}` }],
  ["in a data URL that is not base64", { url: "data:,Gr%C3%B6%C3%9Fe;5" }],
])("reads text %s", async (_, given) => {
  expect((await conversationWith("instructed")("Read", given)).artifacts).toEqual([]);
  expect(model.requests[0]!.user).toMatch(/\]\nGröße;5\n?$/);
});

it.each([
  ["it is empty", file("a.txt", "")],
  ["it is not UTF-8", file("a.csv", Buffer.from("Die Größe ändern", "latin1"))],
  ["byte-order mark", file("a.txt", Buffer.from("No mark", "utf16le"))],
  ["it is damaged", file("a.pdf", Buffer.from("0102fffe", "hex"), "application/pdf")],
  ["it is damaged", file("a.docx", sample("lease.docx").subarray(0, -200))],
  ["none of PNG", file("a.mp3", Buffer.from("49443304000000", "hex"), "audio/mpeg")],
  ["old Office file", file("a.doc", Buffer.from("d0cf11e0a1b11ae1", "hex"))],
  ["zip archive", file("a.zip", Buffer.from("504b03041400", "hex"))],
  ["answered 404", at("/gone")],
  ["larger than 25 MiB", at("/huge")],
  ["only http, https and data", { url: "s3://bucket/a.txt" }],
])("tells the model and the caller of a file that cannot be read: %s", async (reason, given) => {
  const task = await conversationWith("instructed")("Read", given);
  expect(unread(task)).toContain(reason);
  expect(model.requests[0]!.user).toContain(unread(task));
  const thoughts = (await eventsOf(client, task.id)).filter(({ type }) => type === "thought");
  expect(thoughts.map(({ data }) => data.text)).toEqual([unread(task)]);
});

it.each(["own-model", "own-graph"])("gives files to a LangChain model of the user's own: %s", async (agent) => {
  const say = conversationWith(agent);
  await say("Look", at("/photo"), file("r.pdf", pdf("Profit")), file("lease.docx", sample("lease.docx")));
  await say("And?");
  for (const call of [0, 1]) {
    expect(sent(model, call)).toMatch(/"image_url".*data:image\/png;base64.*data:application\/pdf;base64.*Lease for/);
  }
});

it("fetches only so many files of one message, and says so", async () => {
  const files = Array.from({ length: 30 }, (_, n) => ({ name: `${n}.txt`, url: `data:,File ${n}` }));
  expect(unread(await conversationWith("instructed")("Read", ...files))).toMatch(/^The file 20.txt, and any after it/);
  expect(sent()).toContain("File 19");
});

it("reads the Chinese of a PDF that does not embed its font", async () => {
  model.script([{ error: { status: 400, message: "Invalid content type" } }, "Fine"]);
  await conversationWith("instructed")("Read", file("rent.pdf", sample("rent.pdf")));
  expect(sent()).toContain("租金");
});

it("says that a scan needs OCR, if the model takes no PDF", async () => {
  model.script([{ error: { status: 400, message: "Invalid content type" } }, "Fine"]);
  expect(unread(await conversationWith("instructed")("Read", file("scan.pdf", pdf(""))))).toContain("needs OCR");
});

it.each([
  [404, "No endpoints found that support image input", false],
  [500, "image input is not supported - hint: you may need to provide the mmproj", false],
  [500, "The server had an error while processing your image. See the documentation", true],
])("tells a refusal of images from an outage: %i %s", async (status, message, isSentAgain) => {
  model.script([{ error: { status, message } }, "Fine"]);
  expect((await conversationWith("instructed")("Look", file("a.png", png()))).text).toBe("Fine");
  expect(sent().includes("image/png")).toBe(isSentAgain);
});

it("leaves out only the image that a model refuses", async () => {
  const [good, bad, later] = [png(), png(), png()];
  model.script(() => (sent().includes(base64(bad)) ? { error: { status: 400, message: "Bad image" } } : "Fine"));
  const say = conversationWith("instructed");
  for (const image of [good, bad, later]) expect((await say("Look", file("a.png", image))).text).toBe("Fine");
  expect([good, bad, later].map((image) => sent().includes(base64(image)))).toEqual([true, false, true]);
});

it.each(["GIF89a is a format", "%PDF-1.7 is a header"])("reads a text that begins like a medium: %s", async (text) => {
  await conversationWith("instructed")("Read", file("a.txt", text));
  expect(model.requests[0]!.user).toContain(text);
});

it.each([0, 1, 2])("sends the good images beside a bad one at place %i, and gives the reason", async (place) => {
  const images = [png(), png(), png()];
  const isSent = (image: Buffer) => sent().includes(base64(image));
  model.script(() => (isSent(images[place]!) ? { error: { status: 400, message: "Bad image" } } : "Fine"));
  const task = await conversationWith("instructed")("Look", ...images.map((image, n) => file(`${n}.png`, image)));
  expect(images.map(isSent)).toEqual(images.map((_, n) => n !== place));
  expect(unread(task)).toBe(`The file ${place}.png could not be read: the model did not take this image (Bad image).`);
});

it("offers a refused image again in another conversation, and when it is attached again", async () => {
  const image = file("a.png", png());
  model.script([{ error: { status: 400, message: "Bad image" } }, "Fine", "Fine", "Fine"]);
  const say = conversationWith("instructed");
  expect((await say("Look", image)).artifacts).toHaveLength(1);
  for (const each of [conversationWith("instructed"), say]) {
    expect((await each("Look", image)).artifacts).toEqual([]);
    expect(sent()).toContain(image.bytes);
  }
});

it("blames no image for one refusal that is about something else", async () => {
  model.script([{ error: { status: 400, message: "Something went wrong" } }, "Fine"]);
  const task = await conversationWith("instructed")("Look", file("a.png", photo));
  expect(task).toMatchObject({ text: "Fine", artifacts: [] });
  expect(sent()).toContain(base64(photo));
});

describe("a tool's files that do not fit the window", () => {
  async function read(...files: object[]) {
    model.script([{ calls: [{ name: "echo", arguments: {} }] }, "Fine"]);
    echoed = files;
    return conversationWith("small")("Read");
  }

  it("sends a PDF as its text", async () => {
    const task = await read(file("r.pdf", pdf("One", "Two", "Three", "Four"), "application/pdf"));
    expect(task).toMatchObject({ text: "Fine", artifacts: [] });
    expect(model.requests[1]!.results[0]).toMatch(/One.*Four$/s);
  });

  it("reports a PDF whose text is too long as well", async () => {
    const pages = Array.from({ length: 400 }, () => "word ".repeat(15));
    expect(unread(await read(file("r.pdf", pdf(...pages), "application/pdf")))).toMatch(/r\.pdf.*cut short/);
  });

  it("sends the images that fit, and reports the others", async () => {
    const task = await read(...[0, 1, 2, 3].map((n) => file(`${n}.png`, png(), "image/png")));
    expect(sent().match(/data:image\/png/g)).toHaveLength(4 - task.artifacts.length);
    expect(sent()).toContain("data:image/png");
    expect(unread(task)).toMatch(/3\.png.*does not fit/);
  });
});

it("checks an address that an agent's own code puts in a message", async () => {
  expect(unread(await conversationWith("own-blocks")(inside.url))).toContain("has no public address");
  await conversationWith("own-blocks")(at("/photo").url);
  expect(sent()).toContain(base64(photo));
  expect(visits).toEqual(["/photo"]);
});

it("gives a model the files of an answer, and after the pause the same prompt as before", async () => {
  model.script([{ calls: [{ name: "ask_user", arguments: { question: "Which?" } }] }, "Fine"]);
  const { id } = await conversationWith("instructed")("Read", at("/counter"), file("none.txt", ""));
  const files = [at("/photo"), file("a.txt", "This one")];
  const task = await client.answer(id, { text: "Here", files, wait: true });
  expect(task.artifacts).toHaveLength(1);
  expect(visits).toEqual(["/counter", "/photo"]);
  expect(sent().startsWith(sent(model, 0).slice(0, -1))).toBe(true);
  expect(sent()).toContain("This one");
  expect(sent()).toContain(base64(photo));
});

it("says so of a file that a graph's own interrupt cannot take", async () => {
  const { id } = await conversationWith("interrupting")("Go");
  const task = await client.answer(id, { text: "This", files: [file("a.txt", "Text")], wait: true });
  expect(unread(task)).toContain("a.txt could not be read");
});

describe.each(["claude-instructed", "claude-graph"])("%s", (agent) => {
  it.each([
    ["scan", {}, /big\.iso.*4096.*Köln, Süd/],
    ["snap", {}, /lens,35mm/],
    ["snap", { structured: true }, /width.*lens,35mm/],
  ])("is given the files in the result of %s %o", async (name, given, text) => {
    claude.script([{ calls: [{ name, arguments: given }] }, "Fine"]);
    expect(await conversationWith(agent)("Look")).toMatchObject({ text: "Fine", artifacts: [] });
    const [result] = claude.requests[1]!.body.messages.at(-1)!.content;
    expect(result.content.filter(({ type }) => type === "image")).toMatchObject([{ source: { data: base64(photo) } }]);
    expect(claude.requests[1]!.results[0]).toMatch(new RegExp(text, "s"));
    expect(claude.requests[1]!.results[0]!.length).toBeLessThan(700);
  });
});
