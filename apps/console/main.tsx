import "./shell/no-eval.ts";
import "./styles/index.css";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { finishSignIn } from "./session/company-sign-in.ts";
import { SessionProvider } from "./session/session.tsx";
import { ThemeProvider } from "./session/theme.tsx";
import { Shell } from "./shell/shell.tsx";

createRoot(document.body.appendChild(document.createElement("div"))).render(
  <StrictMode>
    <ThemeProvider>
      <SessionProvider arrival={finishSignIn()}>
        <Shell />
      </SessionProvider>
    </ThemeProvider>
  </StrictMode>,
);
