/** The `clad watch` commands, which manage KubernetesWatchTriggers. */

import { WatchTriggers, type WatchTrigger } from "../../../api/kinds.ts";
import { findCondition } from "../../../kube/conditions.ts";
import { selector } from "../../../kube/objects.ts";
import { action, list, oneOf, pair, required, text, type Group } from "../../framework/flags.ts";
import type { Listing } from "../../output/printers.ts";
import { createTrigger, CREATION, NAMESPACE_ALIASES, referenceTo } from "./shared.ts";
import { standardActions } from "../../resources/generic-commands.ts";

const WATCHES: Listing<WatchTrigger> = {
  kind: WatchTriggers,
  columns: {
    TYPE: ({ spec }) => spec.type,
    LABELS: ({ spec }) => selector(spec.labelselector ?? {}),
    FUNCTION: ({ spec }) => spec.functionref.name,
    "LAST CALL": (trigger) => findCondition(trigger, "Delivered")?.reason,
  },
};

const create = action({
  names: ["create"],
  summary: "call a function when objects in its namespace change",
  flags: {
    ...CREATION,
    function: required(text("the function to call")),
    type: oneOf(
      ["pod", "service", "replicationcontroller", "job"],
      "the kind of object to watch (default pod)",
    ),
    labels: list(pair("=", "labels that the objects must have")),
  },
  run(flags, session) {
    const { type = "pod", labels } = flags;
    return createTrigger(WatchTriggers, flags, session, (namespace) => ({
      namespace,
      type,
      labelselector: labels && Object.fromEntries(labels),
      functionref: referenceTo(flags.function),
    }));
  },
});

export const watchTriggerCommands: Group = {
  names: ["watch", "w"],
  summary: "manage watch triggers, which call a function when Kubernetes objects change",
  namespaceAliases: NAMESPACE_ALIASES,
  actions: [create, ...standardActions(WATCHES, "watch trigger")],
};
