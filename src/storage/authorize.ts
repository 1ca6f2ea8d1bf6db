/** Authenticates requests to storagesvc, and decides which archives a caller may access. */

import type { IncomingMessage } from "node:http";
import { UNRECORDED, type Identity } from "../api/identities.ts";
import { isDnsLabel } from "../api/names.ts";
import { notServed } from "../api/conditions.ts";
import type { MasterKeyring } from "../auth/keyring.ts";
import { NAMESPACE_HEADER } from "../auth/sign.ts";
import { verificationOf, type Candidate } from "../auth/verify.ts";
import { HttpError } from "../base/http-server.ts";
import type { ArchiveKey } from "./store.ts";

export interface AccessPolicy {
  keys: MasterKeyring | undefined;
  /**
   * Whether to accept the four-field signatures that Fission's CLI makes, in addition to Cladding's
   * signatures.
   */
  acceptStockCli: boolean;
  /** Fission's pods also make four-field signatures, which are accepted while a migration window is open. */
  fission?: { migrationWindowOf(tenant: string): unknown; windows: { tenants(): string[] } };
  isTenant: (namespace: string) => boolean;
  /**
   * Returns which tenant has a name now, which decides who owns the archives under it. If absent, no name has
   * been reused.
   */
  identityOf?: (namespace: string) => Identity;
  /** Returns whether `tenant` may read this archive of `owner`, because of its `spec.archivesOf`. */
  isGrantedByOwner: (tenant: string, owner: string, name: string) => boolean;
  /** Returns whether a tenant may read an archive that has no owner. */
  mayReadUnscoped: (tenant: string, name: string) => Promise<boolean>;
  /**
   * Called with the tenant that a badly signed request names, because that tenant's keys may have been
   * changed.
   */
  onBadSignature: (tenant: string) => void;
}

/**
 * The authenticated sender of a request. Without `tenant`, the sender has the service's own key and may
 * access every archive.
 */
export interface StorageCaller {
  tenant?: string;
}

export interface Authentication {
  /** The tenant that the request names. This has not been verified. */
  claimedTenant: string | undefined;
  update: (chunk: Buffer) => unknown;
  /** Whether the request has a signature to verify. */
  isSigned: boolean;
  /**
   * Verifies the signature, and throws a 401 or 403. Call it after the whole body has been passed to
   * `update`, or earlier with the digest that the request declares.
   */
  verify(bodySha256?: string): StorageCaller;
}

export function authenticate(request: IncomingMessage, policy: AccessPolicy): Authentication {
  const header = request.headers[NAMESPACE_HEADER];
  const claimed = typeof header === "string" && isDnsLabel(header) ? header : undefined;
  const { keys } = policy;
  const verification = verificationOf(request, keys?.("storagesvc"));
  if (!keys || !verification)
    return {
      claimedTenant: claimed,
      isSigned: false,
      update: () => undefined,
      verify: () => ({ tenant: claimed }),
    };

  // The keys are read now, because the key that signed an upload may be rotated out before the upload ends.
  const accepted = candidateKeys(keys, claimed, policy);
  const match = (bodySha256?: string) => {
    try {
      return verification.match(accepted, bodySha256);
    } catch (error) {
      if (claimed) policy.onBadSignature(claimed);
      throw error;
    }
  };
  return {
    claimedTenant: claimed,
    update: (chunk) => verification.update(chunk),
    isSigned: true,
    verify(bodySha256) {
      const { tenant } = match(bodySha256);
      // A derived key stays valid after its tenant is offboarded, so the tenant must be checked too.
      if (tenant && !policy.isTenant(tenant)) throw new HttpError(403, notServed(tenant).message);
      return { tenant };
    },
  };
}

function candidateKeys(
  keys: MasterKeyring,
  tenant: string | undefined,
  { acceptStockCli, fission }: AccessPolicy,
): (Candidate & StorageCaller)[] {
  const hasMigrationWindow = (name: string | undefined) =>
    name !== undefined && fission?.migrationWindowOf(name) !== undefined;
  const tenantKeys = tenant ? keys("storagesvc", tenant) : [];
  const stockKeys = acceptStockCli || hasMigrationWindow(tenant) ? tenantKeys : [];
  const serviceKeys =
    acceptStockCli || fission?.windows.tenants().some(hasMigrationWindow) ? keys("storagesvc") : [];
  return [
    ...tenantKeys.map((key) => ({ key, tenant, namespace: tenant })),
    ...stockKeys.map((key) => ({ key, tenant })),
    ...serviceKeys.map((key) => ({ key })),
  ];
}

/** Returns the key under which a new upload of this tenant is stored. */
export function newArchiveKey(owner: string | undefined, { identityOf }: AccessPolicy): ArchiveKey {
  return { owner, name: (owner && identityOf ? identityOf(owner) : UNRECORDED).newArchiveName() };
}

export async function mayAccess(
  { tenant }: StorageCaller,
  { owner, name }: ArchiveKey,
  method: string | undefined,
  { identityOf, isGrantedByOwner, mayReadUnscoped }: AccessPolicy,
): Promise<boolean> {
  if (tenant === undefined) return true;
  if (tenant === owner && (identityOf?.(owner) ?? UNRECORDED).hasArchive(name)) return true;
  if (method === "DELETE") return false;
  return owner === undefined ? mayReadUnscoped(tenant, name) : isGrantedByOwner(tenant, owner, name);
}
