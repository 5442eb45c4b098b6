import { z } from "zod";
import type { Artifact } from "../../../sdk/client/index.ts";
import type { FileContent } from "../../../sdk/client/schemas.ts";
import { Disclosure } from "../parts/disclosure.tsx";
import { pretty, Verbatim } from "../parts/json.tsx";
import { Chart, Diagram } from "./drawings.tsx";
import { Markdown } from "./markdown.tsx";

const Drawing = z.union([z.object({ echarts: z.looseObject({}) }), z.object({ mermaid: z.string() })]);

/** Charts are drawn. Any other artifact is folded under its name. */
export function Artifacts({ artifacts }: { artifacts: Artifact[] }) {
  return artifacts.map(({ name, description, text, data, file }) => {
    const { data: drawing } = Drawing.safeParse(data);
    const label = description ?? name;
    if (drawing && "mermaid" in drawing) return <Diagram key={name} label={label} source={drawing.mermaid} />;
    if (drawing) return <Chart key={name} label={label} source={pretty(drawing.echarts)} />;
    return (
      <Disclosure key={name} className="quiet" summary={`Artifact: ${name}`}>
        <div className="stack">
          {description && <p className="muted">{description}</p>}
          {text && <Markdown text={text} />}
          <Verbatim label="Data" value={data} />
          {file && <FileLink file={file} />}
        </div>
      </Disclosure>
    );
  });
}

export function FileLink({ file: { name = "file", bytes, url } }: { file: FileContent }) {
  // Whatever its media type, it is saved and never opened as a page.
  if (bytes !== undefined) {
    return (
      <a href={`data:application/octet-stream;base64,${bytes}`} download={name}>
        Download {name}
      </a>
    );
  }
  if (!url || !/^https?:\/\//i.test(url)) return <code>{url ?? name}</code>;
  return (
    <a href={url} target="_blank" rel="noreferrer">
      {url}
    </a>
  );
}
