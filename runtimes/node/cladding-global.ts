/**
 * Defines the global object `Cladding`. It is a global, like `fetch`, so that it needs no package and works with any
 * bundler and module format.
 */

import { currentInvocation } from "../invocation.ts";

export function installCladdingGlobal(): void {
  const value = {
    async invoke(name: string, request?: RequestInit | Request): Promise<Response> {
      const served = currentInvocation()?.headers ?? {};
      return (await import("../invoke.ts")).invoke(served, name, request);
    },
  };
  Object.defineProperty(globalThis, "Cladding", { value, writable: true, configurable: true });
}
