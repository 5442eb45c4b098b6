import { useQuery } from "@tanstack/react-query";
import type { ECharts, EChartsCoreOption } from "echarts/core";
import { memo, useEffect, useRef, useState } from "react";
import { quoteInexactNumbers } from "../../../sdk/client/exact-json.ts";
import { Disclosure } from "../parts/disclosure.tsx";
import { parseObject, Verbatim } from "../parts/json.tsx";
import { Loading } from "../parts/loaded.tsx";
import { Notice } from "../parts/notice.tsx";
import { useTheme } from "../session/theme.tsx";

// Both libraries are large, so each is fetched when it is first needed.

/** ECharts options, as JSON, that an agent wrote. */
export const Chart = memo(function Chart({ source, label = "Chart" }: { source: string; label?: string }) {
  return (
    <div className="drawing">
      <Canvas
        key={source}
        label={label}
        options={({ inertOptions }) => inertOptions(parseObject(quoteInexactNumbers(source), "The chart"))}
      />
      <Source source={source} />
    </div>
  );
});

export type ChartKit = typeof import("./echarts.ts");

export function Canvas({ label, options }: { label: string; options(this: void, kit: ChartKit): EChartsCoreOption }) {
  const { theme } = useTheme();
  const element = useRef<HTMLDivElement>(null);
  const [drawn, setDrawn] = useState<{ kit: ChartKit; chart: ECharts }>();
  const [error, setError] = useState<unknown>();

  useEffect(() => {
    const removed = new AbortController();
    import("./echarts.ts")
      .then((kit) => {
        if (element.current && !removed.signal.aborted)
          setDrawn({ kit, chart: kit.drawChart(element.current, theme, removed.signal) });
      })
      .catch(setError);
    return () => removed.abort();
  }, [theme]);

  useEffect(() => {
    try {
      if (drawn && !drawn.chart.isDisposed()) drawn.chart.setOption(options(drawn.kit));
    } catch (failure) {
      setError(failure);
    }
  }, [drawn, options]);

  return error ? <NotDrawn error={error} /> : <div ref={element} className="chart" role="img" aria-label={label} />;
}

/** Mermaid text that an agent wrote. It is shown as an image, in which no script runs and no link works. */
export function Diagram({ source, label = "Diagram" }: { source: string; label?: string }) {
  const { theme } = useTheme();
  const { data: image, error } = useQuery({
    queryKey: ["diagram", theme, source],
    async queryFn() {
      const { render } = await import("mermaid");
      const { svg, width } = await render("diagram", source, {
        config: { theme: theme === "dark" ? "dark" : "default" },
      });
      return { src: `data:image/svg+xml,${encodeURIComponent(svg)}`, width };
    },
    staleTime: "static",
    refetchInterval: false,
  });

  return (
    <div className="drawing">
      {error ? <NotDrawn error={error} /> : image ? <img {...image} alt={label} /> : <Loading what="the diagram" />}
      <Source source={source} />
    </div>
  );
}

function NotDrawn({ error }: { error: unknown }) {
  return (
    <Notice tone="warn" title="This could not be drawn">
      {error instanceof Error && error.message}
    </Notice>
  );
}

function Source({ source }: { source: string }) {
  return (
    <Disclosure className="quiet" summary="Source">
      <Verbatim label="As the agent gave it" value={source} />
    </Disclosure>
  );
}
