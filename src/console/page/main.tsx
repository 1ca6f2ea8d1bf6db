/** Starts the console's page, and picks the view from the URL fragment. */

import { render } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { signIn } from "./api.ts";
import { Links } from "./links.tsx";
import styles from "./styles.css";
import { Tenant } from "./tenant.tsx";
import { Tenants } from "./tenants.tsx";
import { Upgrade } from "./upgrade.tsx";

const SECTIONS = { tenants: "Tenants", secrets: "Secrets", upgrade: "Upgrade" };

/**
 * Returns the segments of a fragment such as `#/tenants/NAME/functions/NAME`. Kubernetes names need no
 * escaping.
 */
const currentRoute = () => location.hash.split("/").slice(1);

function App() {
  const [[section = "tenants", tenant, kind, name], setRoute] = useState(currentRoute);
  const main = useRef<HTMLElement>(null);
  useEffect(() => {
    // The user may paste a new link into an open tab.
    addEventListener("hashchange", () =>
      location.hash.startsWith("#token=") ? location.reload() : setRoute(currentRoute()),
    );
  }, []);
  useEffect(() => {
    document.title = `${tenant ?? section} · Cladding`;
    main.current?.focus({ preventScroll: true });
  }, [section, tenant]);

  return (
    <>
      <header>
        <strong>Cladding</strong>
        <nav aria-label="Sections">
          {Object.entries(SECTIONS).map(([key, title]) => (
            <a href={`#/${key}`} aria-current={key === section ? "page" : undefined}>
              {title}
            </a>
          ))}
        </nav>
      </header>
      <main ref={main} tabIndex={-1}>
        {section === "secrets" ? (
          <Links />
        ) : section === "upgrade" ? (
          <Upgrade />
        ) : tenant ? (
          <Tenant
            key={tenant}
            tenant={tenant}
            fn={kind === "functions" ? name : undefined}
            build={kind === "builds" ? name : undefined}
          />
        ) : (
          <Tenants />
        )}
      </main>
    </>
  );
}

const sheet = new CSSStyleSheet();
sheet.replaceSync(styles);
document.adoptedStyleSheets = [sheet];
await signIn();
render(<App />, document.body);
