/** The flags that protect a route, and the checks before and after a protected route is saved. */

import { targetsOf } from "../../api/defaults.ts";
import { HttpTriggerKeys, HttpTriggers, type HttpTrigger } from "../../api/kinds.ts";
import { authOf, openRoutesBeside } from "../../api/route-auth.ts";
import { UserError } from "../../base/errors.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import type { Connection } from "../framework/context.ts";
import { list, oneOf, repeated, text, type Values } from "../framework/flags.ts";
import { warnOnce } from "../output/terminal.ts";
import { listObjects, namesOf } from "../resources/crud.ts";

export const AUTH = {
  auth: oneOf(
    ["key", "oidc", "tenant", "none"],
    "what a caller of the route needs: one of its keys, a JWT, to be a function of this tenant, or nothing",
  ),
  audience: text("with --auth oidc: the audience that a token must have"),
  issuer: repeated(
    text("with --auth oidc: accept only this issuer, and not all that the administrator has listed"),
  ),
  "allow-tenant": list(
    text('with --auth tenant: another tenant whose functions may call the route, or "" for none'),
  ),
};

export type AuthFlags = Partial<Values<typeof AUTH>>;

/** The type of `auth` that each flag belongs to. */
const TYPE_OF_FLAG = [
  ["audience", "oidc"],
  ["issuer", "oidc"],
  ["allow-tenant", "tenant"],
] as const;

export function hasAuthFlags(flags: AuthFlags): boolean {
  return flags.auth !== undefined || TYPE_OF_FLAG.some(([flag]) => flags[flag] !== undefined);
}

/** Applies the flags to a trigger's spec. A change of the type drops the settings of the earlier type. */
export function applyAuth(spec: HttpTrigger["spec"], flags: AuthFlags): void {
  const type = flags.auth ?? spec.auth?.type;
  for (const [flag, needed] of TYPE_OF_FLAG)
    if (flags[flag] !== undefined && type !== needed)
      throw new UserError(`--${flag} needs --auth ${needed}.`);
  if (!type || (type === "none" && !spec.auth)) return;

  const auth = (spec.auth = spec.auth?.type === type ? spec.auth : { type });
  if (flags.audience !== undefined) auth.audience = flags.audience;
  if (flags.issuer) auth.issuers = flags.issuer.filter(Boolean);
  if (flags["allow-tenant"]) auth.tenants = flags["allow-tenant"];
  if (type === "oidc" && !auth.audience)
    throw new UserError('--auth oidc needs --audience, which is the "aud" claim that a token must have.');
}

/** Throws if the cluster would not protect this route. It writes nothing. */
export async function requireProtectable({ kube }: Connection, trigger: HttpTrigger): Promise<void> {
  if (!authOf(trigger)) return;
  const [ref, options] = [refOf(trigger), { dryRun: "All" } as const];
  const saved = (await kube.get(HttpTriggers, ref))
    ? await kube.patch(HttpTriggers, ref, { spec: { auth: trigger.spec.auth } }, options)
    : await kube.create(HttpTriggers, trigger, options);
  requireAuthKept(trigger, saved);
}

/** Throws if a dry run has dropped `auth`. An API server with an older CRD does that, and the route would be open. */
export function requireAuthKept(wanted: HttpTrigger, saved: HttpTrigger): void {
  if (authOf(wanted) && !saved.spec.auth)
    throw new UserError(
      `HTTPTrigger "${refOf(wanted).name}" cannot be protected, because this cluster runs Fission or an older Cladding. Ask an administrator to upgrade it.`,
    );
}

/** Tells the user if a protected route has no key yet, or if any caller can reach its function through an open route. */
export async function adviseOnProtection(
  connection: Connection,
  trigger: Stored<HttpTrigger>,
): Promise<void> {
  if (!authOf(trigger)) return;
  const { namespace, name } = refOf(trigger);
  const hasKey = async () =>
    (await listObjects(connection, HttpTriggerKeys)).some(({ spec }) => spec.trigger === name);
  if (trigger.spec.auth?.type === "key" && !(await hasKey()))
    warnOnce(
      `The route has no key yet. Create one with "clad route key create -n ${namespace} --name ${name}".`,
    );

  const open = openRoutesBeside(await listObjects(connection, HttpTriggers))(trigger);
  if (open.length === 0) return;
  const names = targetsOf(trigger).map((target) => target.name);
  warnOnce(
    `Callers can still reach ${names.join(" or ")} without a credential, through the open route ${namesOf(open)}. ` +
      "Protect or delete that route, unless it is meant to be open.",
  );
}
