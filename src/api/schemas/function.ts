/** The schema of Function. */

import { z } from "zod";
import { DEFAULT_RETAIN, MAX_RETAIN } from "../names.ts";
import { anyObject, podSpec, resources } from "./core-types.ts";
import {
  count,
  environmentReference,
  flag,
  integer,
  optionalLabel,
  ownNamespace,
  rules,
  statusFields,
  text,
} from "./fields.ts";
import { invocation } from "./invocation.ts";
import { configMaps, env, envFrom, secrets } from "./variables.ts";

const FIXED_SCALE = "!(self.?ExecutorType.orValue('') in ['newdeploy', 'container'])";

const executionStrategy = z
  .object({
    ExecutorType: z
      .enum(["", "poolmgr", "newdeploy", "container"])
      .describe("poolmgr (the default) loads code into a warm pod; the others run a Deployment per function.")
      .optional(),
    MinScale: integer("newdeploy and container: the minimum number of replicas."),
    MaxScale: integer("newdeploy and container: the maximum number of replicas."),
    TargetCPUPercent: integer("Deprecated: use hpaMetrics. The CPU use to scale at, from 1 to 99."),
    SpecializationTimeout: integer(
      "Seconds that loading the function may take. Less than 120 counts as 120.",
    ),
    hpaMetrics: z.array(anyObject).describe("autoscaling/v2 MetricSpecs to scale on.").optional(),
    hpaBehavior: anyObject.describe("An autoscaling/v2 HorizontalPodAutoscalerBehavior.").optional(),
  })
  .describe("How the function's pods are created and scaled.")
  .meta(
    rules(
      [`${FIXED_SCALE} || self.?MinScale.orValue(0) >= 0`, "MinScale must not be negative"],
      [
        `${FIXED_SCALE} || (self.?MaxScale.orValue(0) > 0 && self.MaxScale >= self.?MinScale.orValue(0))`,
        "MaxScale must be above 0 and at least MinScale",
      ],
      [
        `${FIXED_SCALE} || (self.?TargetCPUPercent.orValue(0) >= 0 && self.?TargetCPUPercent.orValue(0) <= 100)`,
        "TargetCPUPercent must be between 0 and 100",
      ],
    ),
  );

const packageReference = z.object({
  packageref: z
    .object({
      namespace: ownNamespace,
      name: optionalLabel("The Package's name."),
      resourceversion: text(
        "Change this to reload an archive that has no checksum. The current version of the Package is always the one that loads.",
      ),
    })
    .describe("A Package in this namespace.")
    .optional(),
  functionName: text("The entry point: `file.export` for Node.js, `module.function` for Python."),
});

const streaming = z.object({
  protocol: z
    .enum(["auto", "sse", "chunked", "websocket"])
    .default("auto")
    .describe("For information only. The router forwards every kind of stream in the same way."),
  idleTimeoutSeconds: count("Seconds without data after which a stream is closed. 0 means 60."),
  maxDurationSeconds: count("Seconds that a stream may last. 0 means no limit."),
});

const tool = z.object({
  alias: optionalLabel(
    "A FunctionAlias of this Function. The tool then calls the version that the alias selects.",
  ),
  description: text("What the tool does, for the model that chooses it."),
  inputSchema: anyObject.describe("The JSON Schema of the tool's arguments.").optional(),
  toolName: z
    .string()
    .regex(/^[a-zA-Z0-9_-]{0,64}$/)
    .describe("Defaults to `<namespace>-<name>`.")
    .optional(),
});

const versioning = z.object({
  mode: z
    .enum(["auto", "manual"])
    .default("auto")
    .describe("With `auto`, each change that affects the running code is published as a FunctionVersion."),
  retain: z
    .int()
    .min(1)
    .max(MAX_RETAIN)
    .describe(`How many of the newest versions are kept. The default is ${DEFAULT_RETAIN}.`)
    .optional(),
});

export const provisionedConcurrency = z
  .object({
    target: z.int().min(1).describe("The number of pods that are kept loaded."),
    windows: z
      .array(
        z.object({
          name: z.string().min(1).max(63).describe("The window's name."),
          start: z
            .string()
            .min(1)
            .max(256)
            .describe("When the window opens, as a TimeTrigger's `cron`.")
            .meta(
              rules([
                String.raw`self.matches('^\\s*((CRON_)?TZ=\\S*\\s+)?(@.*|(\\S+\\s+){4,5}\\S+\\s*)$')`,
                "start is invalid: give five cron fields, six with the seconds first, or a form such as @daily",
              ]),
            ),
          duration: z.string().min(1).max(64).describe("How long the window stays open, such as `8h`."),
          target: z.int().min(0).describe("The number of pods while the window is open."),
        }),
      )
      .max(32)
      .meta({ "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"] })
      .describe("Times with another target. The highest target of the open windows applies.")
      .optional(),
  })
  .describe("poolmgr: pods that are loaded before any request, and are never deleted as idle.");

export const provisionedStatusFields = {
  provisionedReady: count("The provisioned pods that are ready."),
  provisionedTarget: count("The number of provisioned pods that applies now, after schedules and limits."),
  provisionedSpecTarget: count("The number of provisioned pods that the spec asks for."),
};

export const functionSpec = z
  .object({
    environment: environmentReference,
    package: packageReference.describe("The code to run."),
    secrets: secrets.optional(),
    configmaps: configMaps.optional(),
    env: env.optional(),
    envFrom: envFrom.optional(),
    resources: resources
      .describe(
        "newdeploy and container: overrides the Environment's resources. In a packed pod: `limits.memory` limits the function's worker.",
      )
      .optional(),
    InvokeStrategy: z
      .object({
        StrategyType: z.enum(["", "execution"]).describe("Always `execution`.").optional(),
        ExecutionStrategy: executionStrategy.optional(),
      })
      .describe("How the function is run.")
      .optional(),
    functionTimeout: integer("Seconds that one request may take. 0 means 60."),
    idletimeout: integer("Seconds without a request after which a pod is deleted. The default is 120."),
    concurrency: integer("poolmgr: the maximum number of pods that serve the function. 0 means 500."),
    requestsPerPod: integer(
      "poolmgr: requests that each router sends to one pod at a time. Absent or 0 means 50 on a built-in runtime, and otherwise 1.",
    ),
    onceOnly: flag("poolmgr: each pod serves a single request."),
    ownPod: flag("poolmgr: the function shares a packed pod with no other function."),
    retainPods: integer("poolmgr: how many pods are kept even when idle."),
    provisionedConcurrency: provisionedConcurrency.optional(),
    versioning: versioning.describe("Set this to keep earlier versions of the function.").optional(),
    podspec: podSpec.describe("container: the pod to run.").optional(),
    streaming: streaming.describe("Set this for a function that streams its response.").optional(),
    invocation: invocation.optional(),
    state: anyObject.describe("Not supported. A Function with this field is refused.").optional(),
    tool: tool.describe("Set this to offer the function as an MCP tool.").optional(),
  })
  .meta(
    rules(
      [
        "self.?InvokeStrategy.?ExecutionStrategy.?ExecutorType.orValue('') != 'container' || has(self.podspec)",
        "podspec is required for the container executor",
      ],
      ["!has(self.state)", "remove state: Cladding has no keyed state and no sticky routing"],
    ),
  );

export const functionStatus = z.object({
  ...statusFields,
  ...provisionedStatusFields,
  revision: text("A digest of the code, runtime and configuration that the conditions describe."),
  version: text("The FunctionVersion that has the Function's present code and settings, if one has."),
});
