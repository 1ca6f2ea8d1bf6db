/** The entry point of the build manager: `clad serve buildermgr`. */

import { SECOND } from "../base/time.ts";
import { startBuildManager } from "../builds/manager.ts";
import { secondsSetting } from "../component/env.ts";
import { podSettings } from "../component/pod-settings.ts";
import { serve } from "../component/run.ts";
import { takeoverHooks } from "../takeover/runtime/startup-order.ts";

export const running = serve({
  component: "buildermgr",
  takeover: takeoverHooks,
  start: (context) =>
    startBuildManager(context, {
      ...podSettings(context, "CLADDING_BUILDER_POD_SPEC"),
      buildTimeoutMs: secondsSetting("CLADDING_BUILD_TIMEOUT", 1800) * SECOND,
      retryAfterMs: secondsSetting("CLADDING_BUILD_RETRY_AFTER", 15) * SECOND,
      rebuildAfterMs: secondsSetting("CLADDING_REBUILD_AFTER", 300) * SECOND,
    }),
});
