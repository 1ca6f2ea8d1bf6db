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
  /** Whether four-field signatures, which the stock CLI makes, are accepted beside ours. */
  acceptStockCli: boolean;
  /** Fission's pods make those too, and may while a window is open. */
  fission?: { migrationWindowOf(tenant: string): unknown; windows: { tenants(): string[] } };
  isTenant: (namespace: string) => boolean;
  /** Which tenant has a name, and so which of the archives under it. Without it, each name has had only one. */
  identityOf?: (namespace: string) => Identity;
  /** Whether a tenant has been granted this archive of another's, to read. */
  inherits: (tenant: string, owner: string, name: string) => boolean;
  /** Whether a tenant may read an archive that has no owner. */
  isGranted: (tenant: string, name: string) => Promise<boolean>;
  /** Told of the tenant that a badly signed request claims to speak for, whose keys may have been tampered with. */
  onBadSignature: (tenant: string) => void;
}

/** Whom a request speaks for. Without `tenant` it holds the service's own key, which reaches everything. */
export interface StorageCaller {
  tenant?: string;
}

export interface Authentication {
  /** The tenant that the request says it is. Nothing has been checked. */
  claimedTenant: string | undefined;
  update: (chunk: Buffer) => unknown;
  /** Whether it has a signature to check. */
  isSigned: boolean;
  /** Call it once the whole body has been through `update`, or sooner with a stated digest. Throws a 401 or 403. */
  caller(bodySha256?: string): StorageCaller;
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
      caller: () => ({ tenant: claimed }),
    };

  // As of now: an upload may outlast the key that it was signed with.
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
    caller(bodySha256) {
      const { tenant } = match(bodySha256);
      // A derived key stays the same after its tenant has left, so it must be refused here.
      if (tenant && !policy.isTenant(tenant)) {
        throw new HttpError(403, notServed(tenant).message);
      }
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

/** Where an upload for this tenant goes. */
export function newArchiveKey(owner: string | undefined, { identityOf }: AccessPolicy): ArchiveKey {
  return { owner, name: (owner && identityOf ? identityOf(owner) : UNRECORDED).newArchiveName() };
}

export async function mayAccess(
  { tenant }: StorageCaller,
  { owner, name }: ArchiveKey,
  method: string | undefined,
  { identityOf, inherits: inherits, isGranted: isGranted }: AccessPolicy,
): Promise<boolean> {
  if (tenant === undefined) return true;
  if (tenant === owner && (identityOf?.(owner) ?? UNRECORDED).hasArchive(name)) return true;
  if (method === "DELETE") return false;
  return owner === undefined ? isGranted(tenant, name) : inherits(tenant, owner, name);
}
