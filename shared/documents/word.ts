import JSZip from "jszip";
import mammoth from "mammoth";

const TEXT_PARTS = /^word\/(?:document\d*|footnotes|endnotes)\.xml$/;
const EQUATION = /<(\w+:oMath(?:Para)?)(?:\s[^>]*)?(?<!\/)>.*?<\/\1>/gs;
const DRAWING = /<w:drawing\b(?:(?!<w:drawing\b).)*?<\/w:drawing>/gs;
const DOUBLE_STRIKE = /<w:dstrike(?:\s+w:val="(?:1|true|on)")?\s*\/>/g;
const STRIKE_OFF = /<w:strike\s+w:val="(?:0|false|off)"\s*\/>/g;

/** A Word file as HTML, which keeps the rows of tables and the numbers of lists. */
export async function wordHtml(bytes: Buffer): Promise<string> {
  const zip = await JSZip.loadAsync(bytes);
  for (const part of zip.file(TEXT_PARTS)) zip.file(part.name, withMarks(await part.async("string")));
  const buffer = await zip.generateAsync({ type: "nodebuffer" });
  const convertImage = mammoth.images.imgElement(async () => ({ src: "" }));
  const { value } = await mammoth.convertToHtml({ buffer }, { convertImage });
  return value.replaceAll(/<img\b[^>]*>/g, "[picture, not shown]");
}

/** Mammoth passes over these without a trace, and has no hook for them. */
function withMarks(xml: string): string {
  return xml
    .replaceAll(EQUATION, "<w:r><w:t>[equation, not shown]</w:t></w:r>")
    .replaceAll(DRAWING, (drawing) => {
      const kind = /<a:graphicData\s[^>]*\/(chart|diagram)(?:ex)?"/.exec(drawing)?.[1];
      return kind ? `<w:t>[${kind}, not shown]</w:t>` : drawing;
    })
    .replaceAll(STRIKE_OFF, "")
    .replaceAll(DOUBLE_STRIKE, "<w:strike/>");
}
