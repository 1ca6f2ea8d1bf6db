import type { Component } from "../../api/names.ts";
import { favourMemory } from "../../base/memory.ts";

/** Each component is a bundle of its own beside the CLI's, so that its pod holds no code that it never runs. */
export async function launch(component: Component): Promise<void> {
  if (component !== "router") favourMemory();
  await import(new URL(`${component}.js`, import.meta.url).href);
}
