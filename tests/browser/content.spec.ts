import type { Locator } from "@playwright/test";
import { chatOf, expect, inspect, test } from "./fixtures.ts";

const HTML = '<script>alert("script")</script><img src="x" onerror="alert(1)"><b id="planted">bold</b>';

const bars = (labels: string[]) => ({
  title: { text: "Sales by region" },
  xAxis: { type: "category", data: labels },
  yAxis: { type: "value" },
  series: [{ type: "bar", name: "Sales", data: labels.map((_, index) => 120 - 30 * index) }],
});

const painted = (canvas: Locator) =>
  canvas.evaluate((element: HTMLCanvasElement) =>
    element.getContext("2d")!.getImageData(0, 0, element.width, element.height).data.some(Boolean),
  );

test("Markdown, tables, charts and diagrams are drawn", async ({ page, fleet }) => {
  const text =
    "**Sales**\n\n| Region | Sales |\n|-|-:|\n| North | 120 |\n\n```mermaid\nflowchart LR\n Router --> Support\n```";
  const data = [{ echarts: bars(["North", "South", "华东"]) }, { mermaid: "no such diagram" }];
  await page.goto(chatOf(await fleet.client.submit({ agent: "painter", text, data, wait: true })));

  await expect(page.locator(".answer strong")).toHaveText("Sales");
  await expect(page.getByRole("row", { name: "North 120" })).toBeVisible();
  await expect.poll(() => painted(page.getByRole("img", { name: "figure-1" }).locator("canvas"))).toBe(true);
  const diagram = page.getByRole("img", { name: "Diagram" });
  await expect(diagram).toHaveAttribute("src", /Support/);
  await expect.poll(() => diagram.evaluate((image: HTMLImageElement) => image.naturalWidth)).toBeGreaterThan(100);
  await expect(page.getByText("This could not be drawn")).toHaveCount(1);
  await inspect(page, "chat-drawings");
});

test("HTML and scripts in a reply stay text, on every page that shows it", async ({ page, fleet }) => {
  const image = `${fleet.receiver.endpoint().url}?secret=1`;
  const text = `${HTML}\n\n[a link](javascript:alert(2)) ![a picture](${image})`;
  const task = await fleet.client.submit({ agent: "painter", text, wait: true });
  const asking = await fleet.client.submit({ agent: "clerk", text: HTML, metadata: { cents: 9000 }, wait: true });
  const planted = page.locator("#planted, main script, main img, [href^=javascript]");

  await page.goto(chatOf(task));
  await expect(page.locator(".answer")).toContainText(HTML);
  await expect(page.locator(".steps")).toContainText(HTML);
  await expect(page.getByRole("link", { name: "Image: a picture" })).toHaveAttribute("href", image);
  await expect(planted).toHaveCount(0);

  for (const path of ["tasks", `tasks/${task.id}`, "approvals"]) {
    await page.goto(`/#/${path}`);
    await expect(page.getByRole("navigation", { name: "Conversations" })).toHaveCount(0);
    await expect(page.getByRole("main")).toContainText(HTML);
    await expect(planted).toHaveCount(0);
  }
  await fleet.client.cancel(asking.id);
});

test("HTML and links in a chart or a diagram stay inert", async ({ page, fleet, context }) => {
  const echarts = {
    ...bars([HTML]),
    title: { text: "A title to click", left: 0, top: 0, link: fleet.receiver.endpoint().url },
    tooltip: { trigger: "axis", renderMode: "html", formatter: HTML },
    toolbox: { feature: { dataView: { title: HTML } } },
  };
  const mermaid = `flowchart LR\n A["<b id='planted'>bold</b>"]\n click A "javascript:alert(3)"`;
  await page.goto(
    chatOf(
      await fleet.client.submit({
        agent: "painter",
        text: "Two figures",
        data: [{ echarts }, { mermaid }],
        wait: true,
      }),
    ),
  );
  await page.getByRole("img", { name: "figure-2" }).click();

  const canvas = page.locator("canvas");
  await expect.poll(() => painted(canvas)).toBe(true);
  await canvas.click({ position: { x: 30, y: 12 } });
  const before = await canvas.evaluate((element: HTMLCanvasElement) => element.toDataURL());
  await canvas.hover();
  await expect.poll(() => canvas.evaluate((element: HTMLCanvasElement) => element.toDataURL())).not.toBe(before);

  await expect(page.locator("#planted")).toHaveCount(0);
  await expect(page.locator(".chart")).toHaveText("");
  expect(context.pages()).toHaveLength(1);
});
