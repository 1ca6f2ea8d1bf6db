import { burst } from "./burst.ts";
import { cold } from "./cold.ts";
import { footprint } from "./footprint.ts";
import { routes } from "./routes.ts";
import { tenants } from "./tenants.ts";
import { warm } from "./warm.ts";

/** In the order in which they run. `footprint` needs a control plane that has done no work yet. */
export const CONTESTS = new Map(Object.entries({ footprint, warm, cold, burst, routes, tenants }));
