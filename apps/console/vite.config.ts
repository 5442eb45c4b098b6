import { defineConfig } from "vite";

export default defineConfig(({ command }) => {
  // Vitest runs the build with NODE_ENV=test, which would put React's slow development code into the package.
  if (command === "build") process.env.NODE_ENV = "production";
  return {
    // Relative addresses also work under a proxy's path prefix.
    base: "./",
    cacheDir: "../../node_modules/.vite",
    build: {
      outDir: "../../dist/console",
      emptyOutDir: true,
      reportCompressedSize: false,
      // The largest chunk is ECharts, which loads only when there is a chart to draw.
      chunkSizeWarningLimit: 700,
      // "use client" means something only to a server that renders React.
      rolldownOptions: { checks: { moduleLevelDirective: false, pluginTimings: false } },
      license: { fileName: "licenses.md" },
    },
    // For `npm run dev:console`. The host is left as it is, so that the gateway takes the page for its own.
    server: { proxy: { "/api": { target: `http://127.0.0.1:${process.env.PORT ?? 8000}`, changeOrigin: false } } },
  };
});
