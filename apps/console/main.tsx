import "./shell/no-eval.ts";
import "./styles/index.css";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { SessionProvider } from "./shell/session.tsx";
import { Shell } from "./shell/shell.tsx";
import { ThemeProvider } from "./shell/theme.tsx";

createRoot(document.body.appendChild(document.createElement("div"))).render(
  <StrictMode>
    <ThemeProvider>
      <SessionProvider>
        <Shell />
      </SessionProvider>
    </ThemeProvider>
  </StrictMode>,
);
