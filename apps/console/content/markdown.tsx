import { memo } from "react";
import ReactMarkdown, { type Components, type ExtraProps } from "react-markdown";
import remarkBreaks from "remark-breaks";
import remarkGfm from "remark-gfm";
import { Chart, Diagram } from "./drawings.tsx";

/** Parsing is slow enough to freeze the page beyond this, so a longer text is shown plainly. */
const MOST_PARSED = 100_000;

const PLUGINS = [remarkGfm, remarkBreaks];

const written: Components = {
  a: ({ href, children }) =>
    href ? (
      <a href={href} target="_blank" rel="noreferrer">
        {children}
      </a>
    ) : (
      children
    ),
  // Fetching an image would tell its host whatever the model put into the address.
  img: ({ src, alt }) => (
    <a href={src || undefined} target="_blank" rel="noreferrer">
      Image: {alt || src}
    </a>
  ),
  input: ({ checked }) => (checked ? "☑" : "☐"),
  table: ({ children }) => (
    <div className="scrolls" tabIndex={0}>
      <table>{children}</table>
    </div>
  ),
  pre: ({ children }) => <pre tabIndex={0}>{children}</pre>,
};

const drawn: Components = {
  ...written,
  pre: ({ node, children }) => drawing(node) ?? <pre tabIndex={0}>{children}</pre>,
};

/** HTML in the text is shown as text. Charts are drawn once the text is whole, because half of one does not parse. */
export const Markdown = memo(function Markdown({ text, partial = false }: { text: string; partial?: boolean }) {
  if (text.length > MOST_PARSED) return <p className="plain-text">{text}</p>;
  return (
    <div className="markdown">
      <ReactMarkdown remarkPlugins={PLUGINS} components={partial ? written : drawn}>
        {text}
      </ReactMarkdown>
    </div>
  );
});

function drawing(pre: ExtraProps["node"]) {
  const [code] = pre?.children ?? [];
  if (code?.type !== "element" || code.children[0]?.type !== "text") return undefined;
  const source = code.children[0].value;
  const language = String(code.properties.className);
  if (language === "language-mermaid") return <Diagram source={source} />;
  return language === "language-echarts" ? <Chart source={source} /> : undefined;
}
