import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";

export const sample = (name: string) => readFileSync(new URL(`samples/${name}`, import.meta.url));

export function file(name: string | undefined, content: Buffer | string, mediaType?: string) {
  return { name, mediaType, bytes: Buffer.from(content).toString("base64") };
}

/** An image that no model has seen yet. */
export const png = () => Buffer.concat([sample("red.png"), Buffer.from(randomUUID())]);

/** A PDF with one line on each page. */
export function pdf(...lines: string[]): string {
  const pages = lines.map(
    (
      line,
      index,
    ) => `${10 + index} 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents ${20 + index} 0 R
      /Resources <</Font <</F <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>> >> >> >> endobj
      ${20 + index} 0 obj <</Length ${line.length + 30}>> stream\nBT /F 12 Tf 50 700 Td (${line}) Tj ET\nendstream endobj`,
  );
  const kids = lines.map((_, index) => `${10 + index} 0 R`).join(" ");
  return `%PDF-1.4\n1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
    2 0 obj <</Type /Pages /Kids [${kids}] /Count ${lines.length}>> endobj\n${pages.join("\n")}\ntrailer <</Root 1 0 R>>\n%%EOF`;
}
