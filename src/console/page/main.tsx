/** Starts the console's page, and picks the view from the URL fragment. */

import { render } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { signIn } from "./api.ts";
import { Audit } from "./audit.tsx";
import { Notices, Title } from "./components.tsx";
import { FunctionPages } from "./function.tsx";
import { Links } from "./links.tsx";
import { Overview, Search } from "./overview.tsx";
import { useQuery, useRoute } from "./route.ts";
import styles from "./styles.css";
import { Build, Tenant } from "./tenant.tsx";
import { Tenants } from "./tenants.tsx";
import { Upgrade } from "./upgrade.tsx";
import { Usage } from "./usage.tsx";

const SECTIONS = new Map([
  ["", { title: "Overview", View: Overview }],
  ["tenants", { title: "Tenants", View: Tenants }],
  ["sharing", { title: "Sharing", View: Links }],
  ["usage", { title: "Usage", View: Usage }],
  ["audit", { title: "Audit", View: Audit }],
  ["upgrade", { title: "Upgrade", View: Upgrade }],
]);

function View({ segments: [section = "", tenant, kind = "", name, tab = ""] }: { segments: string[] }) {
  if (section === "search") return <Search />;
  if (section === "tenants" && tenant) {
    if (kind === "functions" && name)
      return <FunctionPages key={`${tenant}/${name}`} tenant={tenant} name={name} tab={tab} />;
    if (kind === "builds" && name) return <Build key={`${tenant}/${name}`} tenant={tenant} name={name} />;
    return <Tenant key={tenant} tenant={tenant} tab={kind === "functions" ? "" : kind} />;
  }
  const found = SECTIONS.get(section);
  if (found) return <found.View />;
  return (
    <>
      <Title text="Not found" />
      <Notices data={{ absent: "The console has no such page." }} />
    </>
  );
}

/** The first letter opens the page of results, and further ones change it. */
function SearchBox({ isOpen }: { isOpen: boolean }) {
  const [get, set] = useQuery();
  const onInput = (text: string) =>
    location.hash.startsWith("#/search")
      ? set({ text })
      : (location.hash = `#/search?${new URLSearchParams({ text }).toString()}`);
  return (
    <input
      type="search"
      aria-label="Search"
      placeholder="Search tenants, functions and routes"
      value={isOpen ? get("text") : ""}
      onInput={(event) => onInput(event.currentTarget.value)}
    />
  );
}

function App() {
  const { segments } = useRoute();
  const [section = "", tenant, , name] = segments;
  const main = useRef<HTMLElement>(null);
  useEffect(() => {
    scrollTo(0, 0);
    if (section !== "search") main.current?.focus({ preventScroll: true });
  }, [section, tenant, name]);
  return (
    <>
      <header>
        <strong>Cladding</strong>
        <nav aria-label="Sections">
          {[...SECTIONS].map(([key, { title }]) => (
            <a href={`#/${key}`} aria-current={key === section ? "page" : undefined}>
              {title}
            </a>
          ))}
        </nav>
        <SearchBox isOpen={section === "search"} />
      </header>
      <main ref={main} tabIndex={-1}>
        <View segments={segments} />
      </main>
    </>
  );
}

const sheet = new CSSStyleSheet();
sheet.replaceSync(styles);
document.adoptedStyleSheets = [sheet];
await signIn();
// The user may paste a new link into an open tab.
addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
render(<App />, document.body);
