import { startStorage } from "../storage/storage.ts";
import { storageSettings } from "../storage/settings.ts";
import { serve } from "../component/run.ts";

export const running = serve({
  component: "storagesvc",
  start: (context) => startStorage(context, storageSettings()),
});
