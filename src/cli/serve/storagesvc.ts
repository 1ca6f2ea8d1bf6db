import { startStorage } from "../../storage/storage.ts";
import { storageSettings } from "./storage-settings.ts";
import { serve } from "./serve.ts";

await serve({ component: "storagesvc", start: (context) => startStorage(context, storageSettings()) });
