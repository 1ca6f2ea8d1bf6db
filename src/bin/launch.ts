/** Starts a component for `clad serve`. */

import { createRequire } from "node:module";
import type { Component } from "../api/names.ts";
import { optimizeForMemory } from "../base/v8-flags.ts";
import { shrinkHeapWhenIdle } from "../base/garbage-collection.ts";

/**
 * Loads and runs the component's bundle. Each component has its own, so that its pod holds no code that it
 * never runs.
 */
export async function launch(component: Component): Promise<void> {
  // These two handle every call, so they need their speed.
  if (component !== "router" && component !== "statestore") optimizeForMemory();
  shrinkHeapWhenIdle();
  const bundle = createRequire(import.meta.url)(`./${component}.cjs`) as { running: Promise<void> };
  await bundle.running;
}
