/**
 * Fetches a Package whose archive is an OCI image. Few pods need this module, so it is imported on demand.
 */

import type { Archive } from "../../api/kinds.ts";
import { accountName, RESERVED_SECRETS } from "../../api/names.ts";
import { hasStatus } from "../../kube/client.ts";
import { Secrets, ServiceAccounts } from "../../kube/kinds.ts";
import { Failure } from "../errors.ts";
import { lookUp, type Reader } from "../kube-reader.ts";
import { loginsIn } from "./pull-secrets.ts";
import { pull } from "./pull.ts";
import { parseReference, type Reference } from "./reference.ts";
import { DENIED } from "./registry.ts";

interface Order {
  /** The name of the Package. */
  name: string;
  oci: NonNullable<Archive["oci"]>;
  /** The image pull Secret of the Environment. */
  pullSecret: string | undefined;
  into: string;
}

export async function pullPackage(reader: Reader, order: Order, signal: AbortSignal): Promise<void> {
  const { name, oci, into } = order;
  const insecure = (process.env.FETCHER_ALLOW_INSECURE_REGISTRIES ?? "").toLowerCase().split(/[\s,]+/);
  let notes: string[] = [];
  try {
    const image = parseReference(oci.image, oci.digest);
    const names = await pullSecretsOf(reader, order, signal);
    const found = await Promise.all(names.map((secret) => readLogins(reader, secret, image, signal)));
    notes = found.map(({ note }) => note);
    const logins = [...new Set(found.flatMap(({ logins = [] }) => logins))];
    await pull({ image, subPath: oci.subPath, into }, { logins, insecure, signal });
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    const message = [`The image of Package ${name} cannot be pulled.`, error.message];
    throw new Failure(
      error.status,
      error.reason,
      message.concat(error.reason === DENIED ? notes : []).join(" "),
    );
  }
}

/**
 * Returns the names of the pull Secrets of the Package, the Environment and the fetcher's ServiceAccount, in
 * that order.
 */
async function pullSecretsOf(
  reader: Reader,
  { oci, pullSecret }: Order,
  signal: AbortSignal,
): Promise<string[]> {
  const account = await lookUp(reader, ServiceAccounts, accountName("fetcher"), signal).catch(
    (error: unknown) => {
      // A builder pod has no permission to read the ServiceAccount.
      if (error instanceof Error && hasStatus(error.cause, 403)) return undefined;
      throw error;
    },
  );
  const references = [oci.imagePullSecrets, { name: pullSecret }, account?.imagePullSecrets].flat();
  return [...new Set(references.flatMap((reference) => reference?.name || []))];
}

/**
 * Returns a Secret's credentials for the image. As with a pod, a missing or invalid Secret is not an error in
 * itself. `note` describes the Secret, and is reported only if the registry denies the pull.
 */
async function readLogins(
  reader: Reader,
  name: string,
  image: Reference,
  signal: AbortSignal,
): Promise<{ logins?: string[]; note: string }> {
  if (RESERVED_SECRETS.includes(name))
    throw new Failure(403, "ReservedSecret", `Secret ${name} is not for pulling images.`);
  const secret = await lookUp(reader, Secrets, name, signal);
  if (!secret) return { note: `Secret ${name} does not exist in ${reader.namespace}.` };
  const logins = loginsIn(secret, image);
  if (!logins) return { note: `Secret ${name} has no valid .dockerconfigjson.` };
  if (logins.length === 0) return { note: `Secret ${name} has no login for ${image.registry}.` };
  return { logins, note: `The login in Secret ${name} was refused.` };
}
