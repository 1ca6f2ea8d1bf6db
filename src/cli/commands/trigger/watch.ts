/** The `clad watch` commands, which manage KubernetesWatchTriggers. */

import { referencedName } from "../../../api/function-target.ts";
import { WatchTriggers, type WatchTrigger } from "../../../api/kinds.ts";
import { findCondition } from "../../../kube/conditions.ts";
import { selector } from "../../../kube/objects.ts";
import { action, list, oneOf, pair, required, text, type Group } from "../../framework/flags.ts";
import type { Listing } from "../../output/printers.ts";
import { NAME, NO_WAIT } from "../../resources/common-flags.ts";
import { updateAndWait } from "../../resources/crud.ts";
import { createTrigger, CREATION, NAMESPACE_ALIASES } from "./shared.ts";
import { PIN, referenceFrom } from "./function-reference.ts";
import { standardActions } from "../../resources/generic-commands.ts";

const FUNCTION = text("the function to call");

const WATCHES: Listing<WatchTrigger> = {
  kind: WatchTriggers,
  columns: {
    TYPE: ({ spec }) => spec.type,
    LABELS: ({ spec }) => selector(spec.labelselector ?? {}),
    FUNCTION: ({ spec }) => referencedName(spec.functionref),
    "LAST CALL": (trigger) => findCondition(trigger, "Delivered")?.reason,
  },
};

const create = action({
  names: ["create"],
  summary: "call a function when objects in its namespace change",
  flags: {
    ...CREATION,
    function: required(FUNCTION),
    ...PIN,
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
      functionref: referenceFrom(flags),
    }));
  },
});

const update = action({
  names: ["update"],
  summary: "change the function, alias or version that a watch trigger calls",
  flags: { ...NAME, function: FUNCTION, ...PIN, ...NO_WAIT },
  run: (flags, session) =>
    updateAndWait(WatchTriggers, flags, session, {
      edit: ({ spec }) => (spec.functionref = referenceFrom(flags, spec.functionref)),
    }),
});

export const watchTriggerCommands: Group = {
  names: ["watch", "w"],
  summary: "manage watch triggers, which call a function when Kubernetes objects change",
  namespaceAliases: NAMESPACE_ALIASES,
  actions: [create, update, ...standardActions(WATCHES, "watch trigger")],
};
