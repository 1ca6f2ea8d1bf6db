/**
 * Finds fields that are valid but have no effect given the rest of the spec, so that a condition can name
 * them.
 */

import type { PodSpec } from "kubernetes-types/core/v1.js";
import { isRecord } from "../base/data.ts";
import type { ConditionState } from "../kube/conditions.ts";
import { executorTypeOf, packsFunctions, poolSizeOf, sharesPods } from "./defaults.ts";
import type { Environment, Fn } from "./kinds.ts";
import { Annotation, FETCHER_CONTAINER } from "./names.ts";
import { MERGED_FIELDS } from "./pods/merge.ts";

const HEADING = "Ignored: ";

/** Limits how many fields a message names, because a pod spec or a trigger's metadata can have any number. */
const MAX_NAMED = 10;

/** Field values by path, and the reason why those that are set have no effect. */
type Group = [fields: Record<string, unknown>, why: string];

/** Returns a sentence that names a Function's ignored fields, or "" if it has none. A worker can have a memory limit. */
export function ignoredInFunction(fn: Fn, hasWorkers = false): string {
  const { spec, metadata } = fn;
  const executor = executorTypeOf(fn);
  const { SpecializationTimeout = 0, ...strategy } = spec.InvokeStrategy?.ExecutionStrategy ?? {};
  const { MinScale, MaxScale, TargetCPUPercent, hpaMetrics, hpaBehavior } = strategy;
  const poolFields = {
    // A CLI may have written the default values, so those do not count as set.
    concurrency: spec.concurrency !== 500 && spec.concurrency,
    requestsPerPod: spec.requestsPerPod !== 1 && spec.requestsPerPod,
    onceOnly: spec.onceOnly,
    retainPods: spec.retainPods,
    ownPod: spec.ownPod,
    [Annotation.concurrencyEnforcement]: metadata?.annotations?.[Annotation.concurrencyEnforcement],
  };
  const common: Group[] = [
    [{ SpecializationTimeout: SpecializationTimeout < 120 && SpecializationTimeout }, "the least is 120"],
    executor === "poolmgr"
      ? [
          { MinScale, MaxScale, TargetCPUPercent, hpaMetrics, hpaBehavior },
          "not for poolmgr; use concurrency and retainPods",
        ]
      : [poolFields, "only for poolmgr"],
    [
      { provisionedConcurrency: executor !== "poolmgr" && spec.provisionedConcurrency },
      "only for poolmgr; use MinScale",
    ],
  ];
  if (executor === "container") {
    const { packageref, functionName } = spec.package;
    return sentence([
      [
        { environment: spec.environment.name, package: packageref?.name || functionName },
        "the function runs its own image",
      ],
      [
        unmerged("podspec", { ...spec.podspec, automountServiceAccountToken: undefined }),
        "not passed on to pods",
      ],
      ...common,
    ]);
  }
  return sentence([
    [{ podspec: spec.podspec }, "only for the container executor; use the Environment's runtime.podspec"],
    [
      {
        resources: executor === "poolmgr" && {
          ...spec.resources,
          limits: { ...spec.resources?.limits, ...(hasWorkers && { memory: undefined }) },
        },
      },
      "a pool's pods have the Environment's resources",
    ],
    ...common,
  ]);
}

/** Returns a sentence that names an Environment's ignored fields, or "" if it has none. */
export function ignoredInEnvironment(env: Environment): string {
  const { version, poolsize, runtime, builder, allowAccessToExternalNetwork, allowedFunctionsPerContainer } =
    env.spec;
  return sentence([
    [
      { poolsize: poolsize !== poolSizeOf(env) && poolsize },
      sharesPods(env) ? "a shared pod has 1 spare" : "versions 1 and 2 have 3 pods",
    ],
    [
      {
        allowedFunctionsPerContainer:
          allowedFunctionsPerContainer === "infinite" && !sharesPods(env) && !packsFunctions(env),
      },
      "version 1 and Fission's runtimes hold one function",
    ],
    [{ allowAccessToExternalNetwork }, 'annotate the Environment with sidecar.istio.io/inject: "false"'],
    [
      { builder: builder?.image || runtime.name ? version < 2 : builder?.command },
      "builds need version 2 or 3, and runtime.name or builder.image",
    ],
    [
      { ...unmerged("runtime.podspec", runtime.podspec), ...unmerged("builder.podspec", builder?.podspec) },
      "not passed on to pods",
    ],
    [
      { ...fetcherFields("runtime", runtime), ...fetcherFields("builder", builder) },
      "only the fetcher's resources can be set",
    ],
  ]);
}

/** Appends the sentence to a condition that is `True`. Any other condition should show only its problem. */
export function withIgnoredIfTrue(condition: ConditionState, ignored: string | undefined): ConditionState {
  return ignored && condition.status === "True"
    ? { ...condition, message: `${condition.message} ${ignored}` }
    : condition;
}

/**
 * Appends a trigger's ignored fields to a condition of any status, because a canary is not `Ready` while it
 * runs.
 */
export function withIgnoredFields(condition: ConditionState, fields: string[]): ConditionState {
  if (fields.length === 0) return condition;
  const more = fields.length > MAX_NAMED ? ` and ${fields.length - MAX_NAMED} more` : "";
  return {
    ...condition,
    message: `${condition.message} ${HEADING}${fields.slice(0, MAX_NAMED).join(", ")}${more}.`,
  };
}

/** Returns the part of a condition's message that names the ignored fields. */
export function ignoredIn(message: string): string | undefined {
  return message.includes(HEADING) ? message.slice(message.indexOf(HEADING)) : undefined;
}

function unmerged(path: string, podspec: Partial<PodSpec> = {}): Record<string, unknown> {
  return under(path, podspec, ["containers", ...MERGED_FIELDS]);
}

function fetcherFields(
  path: string,
  { podspec, container }: Environment["spec"]["builder"] = {},
): Record<string, unknown> {
  const fetcher = podspec?.containers?.find(
    ({ name }) => name === FETCHER_CONTAINER && name !== container?.name,
  );
  return under(`${path}.podspec.containers[fetcher]`, fetcher ?? {}, ["name", "resources"]);
}

function under(path: string, fields: object, used: string[]): Record<string, unknown> {
  const others = Object.entries(fields).filter(
    ([key, value]) => !used.includes(key) && (isSet(value) || isOptOut(key, value)),
  );
  return Object.fromEntries(others.slice(0, MAX_NAMED).map(([key]) => [`${path}.${key.slice(0, 63)}`, true]));
}

/**
 * Returns whether this is `hostUsers: false`, the only field of a pod spec for which `false` is not the
 * default.
 */
function isOptOut(key: string, value: unknown): boolean {
  return key === "hostUsers" && value === false;
}

function sentence(groups: Group[]): string {
  const parts = groups.flatMap(([fields, why]) => {
    const names = Object.keys(fields).filter((name) => isSet(fields[name]));
    return names.length > 0 ? `${names.join(", ")} (${why})` : [];
  });
  return parts.length > 0 ? `${HEADING}${parts.join("; ")}.` : "";
}

/**
 * Returns whether a value is set. Go clients write zero values and empty objects for fields that they leave
 * unset.
 */
function isSet(value: unknown, depth = 0): boolean {
  if (!isRecord(value) && !Array.isArray(value)) return Boolean(value) && value !== "0";
  return depth > 8 || Object.values(value).some((each) => isSet(each, depth + 1));
}
