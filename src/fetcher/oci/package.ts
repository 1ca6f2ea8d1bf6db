/** A Package whose archive is an image. Few pods need this, so it is loaded when one does. */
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
  /** The Package's. */
  name: string;
  oci: NonNullable<Archive["oci"]>;
  /** The Environment's. */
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

/** The Package's own, then its Environment's, then those of the fetcher's ServiceAccount. */
async function pullSecretsOf(
  reader: Reader,
  { oci, pullSecret }: Order,
  signal: AbortSignal,
): Promise<string[]> {
  const account = await lookUp(reader, ServiceAccounts, accountName("fetcher"), signal).catch(
    (error: unknown) => {
      // A builder's account may not read it.
      if (error instanceof Error && hasStatus(error.cause, 403)) return undefined;
      throw error;
    },
  );
  const references = [oci.imagePullSecrets, { name: pullSecret }, account?.imagePullSecrets].flat();
  return [...new Set(references.flatMap((reference) => reference?.name || []))];
}

/** As for a pod, a Secret that is of no use matters only if the registry then refuses. `note` is for that case. */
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
