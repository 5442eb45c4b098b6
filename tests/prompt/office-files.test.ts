import { utils, write, type CellObject } from "@e965/xlsx";
import JSZip from "jszip";
import { expect, it } from "vitest";
import { readText } from "../../shared/documents/index.ts";
import { sample } from "./sample-files.ts";

async function edited(name: string, part: string, from: RegExp, to: string): Promise<Buffer> {
  const zip = await JSZip.loadAsync(sample(name));
  zip.file(part, (await zip.file(part)!.async("string")).replace(from, to));
  return zip.generateAsync({ type: "nodebuffer" });
}

async function sheetWith(cell: CellObject, hidden: 0 | 1 | 2 = 0): Promise<string> {
  const book = utils.book_new(utils.aoa_to_sheet([[cell]]), "S");
  book.Workbook = { Sheets: [{ Hidden: hidden }] };
  return (await readText(write(book, { type: "buffer" }), "xlsx")).text;
}

it.each([
  [37.5 / 24, "[h]:mm", "37:30"],
  [90 / 1440, "[mm]:ss", "90:00"],
  [501, "00000", "00501"],
  [0.15, "0%", "15%"],
  [1234.5, "#,##0.00", '"1,234.50"'],
  [45323, "m/d/yy", "2024-02-01"],
  [123456789012345, "General", "123456789012345"],
  [0.1 + 0.2, "General", "0.3"],
  [7, ";;;", "7"],
])("reads %d in the format %s as %s", async (v, z, shown) => {
  expect(await sheetWith({ t: "n", v, z })).toBe(`Sheet: S\n${shown}`);
});

it.each([1, 2] as const)("marks a hidden sheet: %i", async (hidden) => {
  expect(await sheetWith({ t: "s", v: "a" }, hidden)).toBe("Sheet: S (hidden)\na");
});

it.each([
  ['<c r="A1"><f>B2*2</f><v></v></c>', "[formula with no stored value: =B2*2]"],
  ['<c r="A1"><f>B2*2</f><v/></c>', "[formula with no stored value: =B2*2]"],
  ['<c r="A1"><f>B2*2</f></c>', "[formula with no stored value: =B2*2]"],
  ['<c r="A1"><f>B2*2</f><v>0</v></c>', "0"],
  ['<c r="A1" t="e"><f>1/0</f><v>#DIV/0!</v></c>', "#DIV/0!"],
  ['<c r="A1" t="e"><v>#SPILL!</v></c>', "#SPILL!"],
])("reads the cell %s", async (cell, shown) => {
  const bytes = await edited("sales.xlsx", "xl/worksheets/sheet2.xml", /<c r="A1".*?<\/c>/, cell);
  expect((await readText(bytes, "xlsx")).text).toContain(`Sheet: Notes\n${shown},14:05:00`);
});

const run = (text: string, style = "") => `<w:r><w:rPr>${style}</w:rPr><w:t>${text}</w:t></w:r>`;
const equation = "<m:oMath><m:r><m:t>x</m:t></m:r></m:oMath>";
const chart = '<a:graphicData uri="http://schemas.openxmlformats.org/drawingml/2006/chart"/>';

it.each([
  [run("500", "<w:strike/>") + run("700"), "[struck out: 500]700"],
  [run("500", "<w:dstrike/>") + run("700"), "[struck out: 500]700"],
  [run("a") + equation + run("b") + equation, "a[equation, not shown]b[equation, not shown]"],
  [`<m:oMathPara>${equation}</m:oMathPara>`, "[equation, not shown]"],
  [`<w:r><w:drawing>${chart}</w:drawing></w:r>`, "[chart, not shown]"],
])("marks what plain text would lose of a Word file: %#", async (paragraph, shown) => {
  const bytes = await edited("lease.docx", "word/document.xml", /<w:body>/, `$&<w:p>${paragraph}</w:p>`);
  expect((await readText(bytes, "docx")).text.split("\n")[0]).toBe(shown);
});
