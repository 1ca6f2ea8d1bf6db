/** Lists the scenarios. */

import { asyncCalls } from "./async.ts";
import { burst } from "./burst.ts";
import { cold } from "./cold.ts";
import { footprint } from "./footprint.ts";
import { routes } from "./routes.ts";
import { tenants } from "./tenants.ts";
import { warm } from "./warm.ts";
import { density } from "./density.ts";
import { packedCold, packedWarm } from "./own-runtime.ts";
import { wake } from "./wake.ts";

/**
 * The scenarios, in the order in which they run. `footprint` is first, because it needs an unused control
 * plane.
 */
export const SCENARIOS = new Map(
  Object.entries({
    footprint,
    warm,
    cold,
    "packed-warm": packedWarm,
    "packed-cold": packedCold,
    wake,
    burst,
    async: asyncCalls,
    routes,
    density,
    tenants,
  }),
);
