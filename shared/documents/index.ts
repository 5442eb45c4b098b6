// Turns the files that people send into text.

export { charsetIn, decodeText, documentFormats, formatOf, UnreadableFile, type DocumentFormat } from "./formats.ts";
export { readApart } from "./read-apart.ts";
export { readText } from "./readers.ts";
