/** Applies `--function`, `--function-alias` and `--function-version` to the `functionref` of a route or trigger. */

import { referencedName } from "../../../api/function-target.ts";
import type { HttpTrigger } from "../../../api/kinds.ts";
import { invalidPin } from "../../../api/pin-conditions.ts";
import { UserError } from "../../../base/errors.ts";
import { text, type Values } from "../../framework/flags.ts";
import { warnOnce } from "../../output/terminal.ts";
import { fullVersionName } from "../../versions/lookup.ts";

type Reference = HttpTrigger["spec"]["functionref"];

export const PIN = {
  "function-alias": text('call the version that this alias of the function selects; "" removes the alias'),
  "function-version": text(
    'call this version of the function, such as 2 or hello-v2; "" removes the version',
  ),
};

/** Returns the reference that results from the flags, or `current` if none of them is given. */
export function referenceFrom(
  flags: Partial<Values<typeof PIN>> & { function?: string },
  current?: Reference,
): Reference {
  return withPin(
    flags.function ? { type: "name", name: flags.function } : (current ?? { type: "name" }),
    flags,
    current,
  );
}

/**
 * Returns `next` with the alias or version that the flags give. Without those flags, it keeps that of `current`, as
 * long as the function is the same.
 */
export function withPin(next: Reference, flags: Partial<Values<typeof PIN>>, current?: Reference): Reference {
  const { "function-alias": givenAlias, "function-version": givenVersion } = flags;
  const { name = "" } = next;
  checkPinFlags(next, givenAlias, givenVersion);

  const isSameFunction = next.type === "name" && name === current?.name;
  const isGiven = Boolean(givenAlias || givenVersion);
  const kept = isSameFunction && !isGiven ? current : undefined;
  const alias = (givenAlias ?? kept?.alias) || undefined;
  const version =
    (givenVersion === undefined ? kept?.version : fullVersionName(name, givenVersion)) || undefined;
  const pinned = { ...next, alias, version };
  const problem = isGiven && invalidPin(pinned);
  if (problem) throw new UserError(problem.message);
  if (!isSameFunction && (givenAlias ?? givenVersion) === undefined) warnAboutRemovedPin(current);
  return pinned;
}

function warnAboutRemovedPin(current: Reference | undefined): void {
  if (current?.alias || current?.version)
    warnOnce(
      `The pin to ${referencedName(current)} is removed, because the function has changed. Each update of the new function takes effect at once, unless you set --function-alias or --function-version.`,
    );
}

function checkPinFlags(next: Reference, givenAlias?: string, givenVersion?: string): void {
  if (givenAlias && givenVersion)
    throw new UserError("Give --function-alias or --function-version, not both.");
  if ((givenAlias || givenVersion) && next.type !== "name")
    throw new UserError("An alias or a version needs a single --function, without --weight.");
  if (next.name?.includes(":"))
    throw new UserError(
      "Give only the function's name with --function, and add --function-alias or --function-version.",
    );
}
