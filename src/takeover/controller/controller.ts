import type { KeyedContext, Running } from "../../component/context.ts";
import { Cutover } from "./service-cutover.ts";
import { Windows } from "./migration-windows.ts";

/** Adds its part in a takeover to the tenant controller. Where there has been none, this makes no request. */
export function withTakeover(context: KeyedContext, controller: Running): Running {
  const cutover = new Cutover(context);
  const windows = new Windows(context);
  return {
    ...controller,
    lead(term) {
      controller.lead?.(term);
      void windows.lead(term);
    },
    async stop() {
      await Promise.all([cutover.stop(), controller.stop?.()]);
    },
  };
}
