import { createRequire } from "node:module";
import type { Component } from "../api/names.ts";
import { optimizeForMemory } from "../base/v8-flags.ts";

/** Each component is a bundle of its own beside the CLI's, so that its pod holds no code that it never runs. */
export async function launch(component: Component): Promise<void> {
  if (component !== "router") optimizeForMemory();
  const bundle = createRequire(import.meta.url)(`./${component}.cjs`) as { running: Promise<void> };
  await bundle.running;
}
