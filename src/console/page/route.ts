/** Keeps the page's place and settings in the URL fragment, so that Back, a reload and a bookmark restore them. */

import { useEffect, useState } from "preact/hooks";
import type { FoundObject } from "../api-types.ts";

const CHANGED = "hashchange";

/** Parses a fragment such as `#/tenants/NAME/functions?filter=a`. Kubernetes names need no escaping. */
function currentRoute() {
  const [path = "", query] = location.hash.split("?");
  return { path, segments: path.split("/").slice(1), query: new URLSearchParams(query) };
}

export function useRoute() {
  const [, setHash] = useState(location.hash);
  useEffect(() => {
    const onChange = () => setHash(location.hash);
    addEventListener(CHANGED, onChange);
    return () => removeEventListener(CHANGED, onChange);
  }, []);
  return currentRoute();
}

/** Returns the settings in the fragment, and a function that changes some without a new entry in the history. */
export function useQuery(): [get: (name: string) => string, set: (changes: Record<string, string>) => void] {
  const { query } = useRoute();
  const set = (changes: Record<string, string>) => {
    const { path, query: latest } = currentRoute();
    const kept = Object.entries({ ...Object.fromEntries(latest), ...changes }).filter(([, value]) => value);
    history.replaceState(
      null,
      "",
      `${path || "#/"}${kept.length > 0 ? "?" : ""}${new URLSearchParams(kept).toString()}`,
    );
    dispatchEvent(new Event(CHANGED));
  };
  return [(name) => query.get(name) ?? "", set];
}

export function hrefOf({ kind, tenant, name }: Pick<FoundObject, "kind" | "tenant" | "name">): string {
  const rest = {
    Tenant: "",
    Environment: `/pods?filter=${name}`,
    Function: `/functions/${name}`,
    Build: `/builds/${name}`,
    Route: `/routes?filter=${name}`,
    Trigger: `/triggers?filter=${name}`,
  };
  return `#/tenants/${tenant}${rest[kind]}`;
}
