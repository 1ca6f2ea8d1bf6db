/** The entry point of the storage service: `clad serve storagesvc`. */

import { startStorage } from "../storage/storage.ts";
import { storageSettings } from "../storage/settings.ts";
import { serve } from "../component/run.ts";
import { takeoverHooks } from "../takeover/runtime/startup-order.ts";

export const running = serve({
  component: "storagesvc",
  takeover: takeoverHooks,
  start: (context) => startStorage(context, storageSettings()),
});
