/**
 * Fetches a Package whose archive is an OCI image. Few pods need this module, so it is imported on demand.
 */

import type { Archive } from "../../api/kinds.ts";
import { accountName, RESERVED_SECRETS } from "../../api/names.ts";
import { hasStatus } from "../../kube/client.ts";
import { Secrets, ServiceAccounts } from "../../kube/kinds.ts";
import { FetcherError } from "../errors.ts";
import { findObject, type KubeReader } from "../kube-reader.ts";
import { credentialsFor } from "./pull-secrets.ts";
import { pull } from "./pull.ts";
import { parseReference, type ImageReference } from "./reference.ts";
import { DENIED } from "./registry.ts";

interface PullPackageOptions {
  /** The name of the Package. */
  name: string;
  oci: NonNullable<Archive["oci"]>;
  /** The image pull Secret of the Environment. */
  pullSecret: string | undefined;
  into: string;
}

export async function pullPackage(
  reader: KubeReader,
  options: PullPackageOptions,
  signal: AbortSignal,
): Promise<void> {
  const { name, oci, into } = options;
  const insecure = (process.env.FETCHER_ALLOW_INSECURE_REGISTRIES ?? "").toLowerCase().split(/[\s,]+/);
  let notes: string[] = [];
  try {
    const image = parseReference(oci.image, oci.digest);
    const names = await pullSecretNames(reader, options, signal);
    const found = await Promise.all(names.map((secret) => readCredentials(reader, secret, image, signal)));
    notes = found.map(({ note }) => note);
    const credentials = [...new Set(found.flatMap(({ credentials = [] }) => credentials))];
    await pull({ image, subPath: oci.subPath, into }, { credentials, insecure, signal });
  } catch (error) {
    if (!(error instanceof FetcherError)) throw error;
    const hints = error.reason === DENIED ? notes : [];
    const message = [`The image of Package ${name} cannot be pulled.`, error.message, ...hints].join(" ");
    throw new FetcherError(error.status, error.reason, message);
  }
}

/**
 * Returns the names of the pull Secrets of the Package, the Environment and the fetcher's ServiceAccount, in
 * that order.
 */
async function pullSecretNames(
  reader: KubeReader,
  { oci, pullSecret }: PullPackageOptions,
  signal: AbortSignal,
): Promise<string[]> {
  const account = await findObject(reader, ServiceAccounts, accountName("fetcher"), signal).catch(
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
async function readCredentials(
  reader: KubeReader,
  name: string,
  image: ImageReference,
  signal: AbortSignal,
): Promise<{ credentials?: string[]; note: string }> {
  if (RESERVED_SECRETS.includes(name))
    throw new FetcherError(403, "ReservedSecret", `Secret ${name} is reserved. Use another pull Secret.`);
  const secret = await findObject(reader, Secrets, name, signal);
  if (!secret) return { note: `Secret ${name} does not exist in ${reader.namespace}.` };
  const credentials = credentialsFor(secret, image);
  if (!credentials) return { note: `Secret ${name} has no valid .dockerconfigjson.` };
  if (credentials.length === 0) return { note: `Secret ${name} has no credentials for ${image.registry}.` };
  return { credentials, note: `The registry rejected the credentials in Secret ${name}.` };
}
