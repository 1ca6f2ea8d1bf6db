/** Reads the settings for function pods and builder pods, which the executor and the build manager share. */

import { PYTHON_IMAGE_VARIABLE } from "../api/pods/built-in-runtime.ts";
import type { PodSettings } from "../api/pods/fetcher.ts";
import type { KeyedContext } from "./context.ts";
import { objectSetting, secondsSetting, textSetting } from "./env.ts";
import type { SleepSettings } from "../api/defaults.ts";

const pullPolicy = (name: string) => textSetting(name, "IfNotPresent");

function quantities(cpu: string, memory: string): Record<string, string> {
  return { ...(cpu && { cpu }), ...(memory && { memory }) };
}

/** `patchVariable` names the variable that holds the operator's patch for the pod spec. */
export function podSettings(context: KeyedContext, patchVariable = "CLADDING_RUNTIME_POD_SPEC"): PodSettings {
  return {
    controlPlane: context.controlPlane,
    authEnabled: context.keys !== undefined,
    fetcherImage: textSetting("FETCHER_IMAGE"),
    pythonImage: textSetting(PYTHON_IMAGE_VARIABLE, "cladding-python"),
    fetcherPullPolicy: pullPolicy("FETCHER_IMAGE_PULL_POLICY"),
    runtimePullPolicy: pullPolicy("RUNTIME_IMAGE_PULL_POLICY"),
    insecureRegistries: textSetting("FETCHER_ALLOW_INSECURE_REGISTRIES", ""),
    podSpecPatch: objectSetting(patchVariable),
    fetcherResources: {
      requests: quantities(textSetting("FETCHER_MINCPU", "10m"), textSetting("FETCHER_MINMEM", "48Mi")),
      limits: quantities(textSetting("FETCHER_MAXCPU", ""), textSetting("FETCHER_MAXMEM", "")),
    },
  };
}

export function sleepSettings(): SleepSettings {
  return {
    builtIn: secondsSetting("CLADDING_IDLE_TIMEOUT_BUILT_IN", 1800),
    image: secondsSetting("CLADDING_IDLE_TIMEOUT_IMAGES", 0),
  };
}
