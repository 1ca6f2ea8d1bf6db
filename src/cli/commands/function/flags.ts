/** Defines the flags that configure a Function, and applies them to its spec. */

import { readFileSync } from "node:fs";
import { executorTypeOf } from "../../../api/defaults.ts";
import type { Fn } from "../../../api/kinds.ts";
import { MAX_RETAIN } from "../../../api/names.ts";
import { isRecord, parseJson } from "../../../base/data.ts";
import { UserError } from "../../../base/errors.ts";
import { MIB } from "../../../base/streams.ts";
import { requireAtMost } from "../../../base/file-size.ts";
import { namespaceOf } from "../../../kube/objects.ts";
import { CODE } from "../../archive/code.ts";
import { integer, oneOf, text, toggle, type Values } from "../../framework/flags.ts";
import { applyMetadata, assignGiven, METADATA, NAME, NO_WAIT } from "../../resources/common-flags.ts";
import { RESOURCES, withResources } from "../../framework/cpu-memory-flags.ts";
import { warnOnce } from "../../output/terminal.ts";
import { applyProvisioned, PROVISIONED } from "./provisioned-flags.ts";
import { applyVariables, VARIABLES } from "./variable-flags.ts";
import { applyAsync, ASYNC } from "./async-flags.ts";

/** The flags that apply to every executor type. */
export const COMMON = {
  ...NAME,
  ...VARIABLES,
  fntimeout: integer("seconds that a request may take (default 60)", "ft"),
  idletimeout: integer("seconds without a request after which a pod is removed (default 120)"),
  minscale: integer("the minimum number of replicas, except for poolmgr (default 1)"),
  maxscale: integer("the maximum number of replicas, except for poolmgr (default: --minscale)"),
  targetcpu: integer("the target CPU utilization for autoscaling, in percent, except for poolmgr"),
  ...RESOURCES,
  versioning: oneOf(
    ["auto", "manual", "off"],
    'when a version is published: at each change (the default for a new function), by "fn publish", or never',
  ),
  "retain-versions": integer("how many of the newest versions are kept (default 10)"),
  ...METADATA,
  ...NO_WAIT,
  ...ASYNC,
};

/** The flags of `fn create` and `fn update`. */
export const SETTINGS = {
  ...NAME,
  env: text("the environment that runs the function"),
  pkgname: text("the name of an existing package to run", "pkg"),
  entrypoint: text("the entry point: file.export for Node.js, or module.function for Python", "entry"),
  ...CODE,
  specializationtimeout: integer("seconds that a cold start may take (default and minimum 120)", "st"),
  concurrency: integer("the maximum number of pods, for poolmgr (default 500)", "con"),
  requestsperpod: integer(
    "concurrent requests for each pod, for poolmgr (default 50 on a built-in runtime, otherwise 1)",
    "rpp",
  ),
  "own-pod": toggle("share a packed pod with no other function"),
  retainpods: integer("the number of idle pods to keep, for poolmgr (default 0)"),
  onceonly: toggle("use each pod for only one request, for poolmgr", "yolo"),
  executortype: oneOf(
    ["poolmgr", "newdeploy"],
    "the executor: poolmgr (default) takes warm pods from a pool, and newdeploy creates a Deployment",
  ),
  ...PROVISIONED,
  streaming: toggle("mark the function as one that streams its response"),
  streamingprotocol: oneOf(["auto", "sse", "chunked", "websocket"], "the streaming protocol"),
  streamingidletimeout: integer("seconds that a stream may go without data"),
  streamingmaxduration: integer("seconds that a stream may last"),
  "expose-as-mcp": toggle("offer the function as an MCP tool"),
  "tool-description": text("the description of the MCP tool, which tells a model what the tool does"),
  "tool-input-schema": text("a file with the JSON Schema of the MCP tool's input"),
  "tool-name": text("the name of the MCP tool (default: NAMESPACE-NAME)"),
  "tool-alias": text('serve the MCP tool from this alias of the function; "" removes it'),
  ...COMMON,
};

export const FORCE = { force: toggle("change the package even if other functions use it", "f") };

export type Settings = Partial<Values<typeof SETTINGS>> & { name: string };

export function applySettings(fn: Fn, flags: Settings): void {
  const { spec } = fn;
  const namespace = namespaceOf(fn);
  applyMetadata(fn, flags);
  assignGiven(spec.package, { functionName: flags.entrypoint });
  assignGiven(spec, {
    environment: flags.env ? { namespace, name: flags.env } : undefined,
    functionTimeout: flags.fntimeout,
    idletimeout: flags.idletimeout,
    concurrency: flags.concurrency,
    requestsPerPod: flags.requestsperpod,
    retainPods: flags.retainpods,
    onceOnly: flags.onceonly,
    ownPod: flags["own-pod"],
    resources: withResources(spec.resources, flags),
  });
  if (needsStrategy(fn, flags)) applyStrategy(spec, flags);
  const hasPoolFlag = flags.onceonly ?? flags.concurrency ?? flags.requestsperpod ?? flags.retainpods;
  if (hasPoolFlag && executorTypeOf(fn) !== "poolmgr")
    warnOnce(
      "--onceonly, --concurrency, --requestsperpod and --retainpods have an effect only with poolmgr.",
    );
  applyStreaming(spec, flags);
  applyTool(spec, flags);
  applyVersioning(spec, flags);
  applyProvisioned(spec, flags, fn);
  applyAsync(spec, flags);
  applyVariables(fn, flags);
}

function applyVersioning(spec: Fn["spec"], { versioning: mode, "retain-versions": retain }: Settings): void {
  if (retain === 0 || (retain ?? 0) > MAX_RETAIN)
    throw new UserError(`--retain-versions must be between 1 and ${MAX_RETAIN}.`);
  if (mode === "off") delete spec.versioning;
  else if (mode) spec.versioning = { ...spec.versioning, mode };
  if (retain === undefined) return;
  if (!spec.versioning)
    throw new UserError("--retain-versions needs --versioning auto or --versioning manual.");
  spec.versioning.retain = retain;
}

/**
 * Returns whether the execution strategy must be written. An update without any strategy flag must not add
 * defaults that a manifest left out.
 */
function needsStrategy(fn: Fn, flags: Settings): boolean {
  const { executortype, minscale, maxscale, targetcpu, specializationtimeout } = flags;
  if ((executortype ?? minscale ?? maxscale ?? targetcpu ?? specializationtimeout) !== undefined) return true;
  const hasScale = executorTypeOf(fn) === "poolmgr" || fn.spec.InvokeStrategy?.ExecutionStrategy?.MaxScale;
  return !hasScale && fn.metadata?.resourceVersion === undefined;
}

function applyStrategy(spec: Fn["spec"], flags: Settings): void {
  const { minscale, maxscale, targetcpu, specializationtimeout } = flags;
  if ((specializationtimeout ?? 120) < 120)
    throw new UserError("--specializationtimeout must be 120 or more.");
  if (flags.executortype && executorTypeOf({ spec }) === "container") delete spec.podspec;
  spec.InvokeStrategy ??= { StrategyType: "execution" };
  const strategy = (spec.InvokeStrategy.ExecutionStrategy ??= {});
  assignGiven(strategy, { ExecutorType: flags.executortype, SpecializationTimeout: specializationtimeout });

  if (executorTypeOf({ spec }) === "poolmgr") {
    if ((minscale ?? maxscale ?? targetcpu) === undefined) return;
    throw new UserError(
      "--minscale, --maxscale and --targetcpu are for --executortype newdeploy. For poolmgr, use --concurrency.",
    );
  }
  applyScale(strategy, flags);
}

type Strategy = NonNullable<NonNullable<Fn["spec"]["InvokeStrategy"]>["ExecutionStrategy"]>;

function applyScale(strategy: Strategy, { minscale, maxscale, targetcpu }: Settings): void {
  strategy.MinScale = minscale ?? strategy.MinScale ?? 1;
  strategy.MaxScale = maxscale ?? Math.max(strategy.MaxScale ?? 0, strategy.MinScale, 1);
  if (strategy.MaxScale < Math.max(strategy.MinScale, 1))
    throw new UserError(`--maxscale must be at least ${Math.max(strategy.MinScale, 1)}.`);
  if (!targetcpu) return;
  const target = { type: "Utilization", averageUtilization: targetcpu };
  const others = strategy.hpaMetrics?.filter(
    ({ resource }) => !(isRecord(resource) && resource.name === "cpu"),
  );
  strategy.hpaMetrics = [...(others ?? []), { type: "Resource", resource: { name: "cpu", target } }];
  delete strategy.TargetCPUPercent;
}

function applyStreaming(spec: Fn["spec"], flags: Settings): void {
  if (flags.streaming !== undefined) spec.streaming = flags.streaming ? { ...spec.streaming } : undefined;
  const given = {
    protocol: flags.streamingprotocol,
    idleTimeoutSeconds: flags.streamingidletimeout,
    maxDurationSeconds: flags.streamingmaxduration,
  };
  if (Object.values(given).every((value) => value === undefined)) return;
  if (!spec.streaming) return warnOnce("The --streaming... flags have an effect only with --streaming.");
  const { idleTimeoutSeconds, maxDurationSeconds } = assignGiven(spec.streaming, given);
  if (maxDurationSeconds && maxDurationSeconds < (idleTimeoutSeconds ?? 0))
    warnOnce("--streamingmaxduration ends a stream before --streamingidletimeout can.");
}

function applyTool(spec: Fn["spec"], flags: Settings): void {
  const { "expose-as-mcp": expose, "tool-input-schema": file } = flags;
  if (expose !== undefined) spec.tool = expose ? { ...spec.tool } : undefined;
  if (!spec.tool) return;

  if (file) requireAtMost(file, MIB, "Give the file that holds the JSON Schema.");
  const inputSchema = file ? parseJson(readFileSync(file, "utf8").trim()) : spec.tool.inputSchema;
  if (file && !(isRecord(inputSchema) && "type" in inputSchema))
    throw new UserError(`${file} must contain a JSON object with a "type" field.`);
  assignGiven(spec.tool, {
    description: flags["tool-description"],
    toolName: flags["tool-name"],
    alias: flags["tool-alias"],
    inputSchema: isRecord(inputSchema) ? inputSchema : undefined,
  });
  if (expose && !spec.tool.description?.trim())
    warnOnce("Without a --tool-description, a model cannot tell what the tool does.");
}
