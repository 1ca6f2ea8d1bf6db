/**
 * Finds the RBAC subjects outside a tenant that can access its Secrets, code or functions, and the bindings
 * that allow it. It does no I/O.
 */

import type { PolicyRule, RoleBinding, Subject } from "kubernetes-types/rbac/v1.js";
import { accountName, COMPONENTS, SYSTEM_NAMESPACES } from "../../api/names.ts";
import { getOrCreate } from "../../base/data.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { breach, kubectl, someOf, unchecked, type Finding } from "./findings.ts";
import { accessOf, allowsEverything, type Access, type Place } from "./rights.ts";
import type { AuditedTenant, Snapshot } from "./snapshot.ts";

/** A subject with access to a tenant, as the report lists it. */
export interface Reader extends Access {
  subject: string;
  /**
   * The types `tenant` and `everyone` are breaches. A `member` is a user or group that is bound in the
   * tenant's own namespace.
   */
  type: "tenant" | "everyone" | "member" | "administrator" | "component" | "kubernetes" | "other";
  binding: string;
  role: string;
  /**
   * Set for indirect access: the rights are in this other namespace, whose keys or ServiceAccounts can access
   * the tenant.
   */
  through?: string;
}

export interface Readers {
  readers: Reader[];
  findings: Finding[];
}

const EVERYONE = [
  "Group system:authenticated",
  "Group system:unauthenticated",
  "Group system:serviceaccounts",
  "User system:anonymous",
];

const ASSET_NAMES = { secrets: "read the Secrets", code: "read the code", calls: "call the functions" };

type Binding = Stored<Omit<RoleBinding, "kind">>;

/** The state of a search for the subjects that can access one tenant or, without `tenant`, every tenant. */
interface Search extends Readers {
  tenant?: AuditedTenant;
  /**
   * The namespaces whose RoleBindings are checked. The search adds the namespace of each ServiceAccount that
   * it finds.
   */
  namespaces: Set<string>;
}

/** Answers who can access a tenant. Access that applies to every tenant is computed once. */
export class AccessIndex {
  /** The subjects that can access every tenant. */
  readonly shared: Readers;
  readonly #snapshot: Snapshot;
  readonly #tenantIn: Map<string, string>;
  readonly #clusterRoles: Map<string, PolicyRule[]> | undefined;
  /** Caches `accessOf` by rules and scopes, because a thousand tenants bind the same few ClusterRoles. */
  readonly #judged = new Map<PolicyRule[], Map<string, Access | null>>();
  readonly #sharedNamespaces: Set<string>;

  constructor(snapshot: Snapshot) {
    const { controlPlane, clusterRoles, clusterRoleBindings, tenants, chosen } = snapshot;
    this.#snapshot = snapshot;
    this.#tenantIn = new Map(
      (tenants ?? chosen).flatMap(({ name, namespaces }) => namespaces.map((each) => [each, name] as const)),
    );
    this.#clusterRoles =
      clusterRoles && new Map(clusterRoles.map((each) => [each.metadata.name, each.rules ?? []]));

    const search: Search = { readers: [], findings: [], namespaces: new Set([controlPlane]) };
    if (!clusterRoleBindings) search.findings.push(notRead("ClusterRoleBindings"));
    if (!tenants) {
      const message = "You may not list FissionTenants, so other tenants' accounts are shown as `other`.";
      search.findings.push(unchecked("access", message));
    }
    for (const binding of clusterRoleBindings ?? [])
      this.#judge(binding, ["tenant", "controlPlane", "cluster"], search);
    for (const namespace of search.namespaces)
      this.#judgeAllIn(namespace, namespace === controlPlane ? "controlPlane" : "accounts", search);
    this.shared = finished(search);
    this.#sharedNamespaces = search.namespaces;
  }

  /** Returns the subjects that can access this tenant, in addition to those in `shared`. */
  of(tenant: AuditedTenant): Readers {
    const search: Search = { tenant, readers: [], findings: [], namespaces: new Set(tenant.namespaces) };
    for (const namespace of search.namespaces) {
      if (tenant.namespaces.includes(namespace)) this.#judgeAllIn(namespace, "tenant", search);
      else if (!this.#sharedNamespaces.has(namespace)) this.#judgeAllIn(namespace, "accounts", search);
    }
    return finished(search);
  }

  #judgeAllIn(namespace: string, place: Place, search: Search): void {
    const bindings = this.#snapshot.roleBindings(namespace);
    if (!bindings) search.findings.push(notRead(`RoleBindings in ${namespace}`));
    for (const binding of bindings ?? []) this.#judge(binding, [place], search);
  }

  #judge(binding: Binding, places: Place[], search: Search): void {
    const { roleRef, subjects = [] } = binding;
    const namespace = namespaceOf(binding);
    const rules = this.#rulesOf(binding);
    if (!rules) {
      search.findings.push(notRead(roleRef.kind === "Role" ? `Roles in ${namespace}` : "ClusterRoles"));
      return;
    }
    const access = getOrCreate(
      getOrCreate(this.#judged, rules, () => new Map<string, Access | null>()),
      places.join(),
      () => accessOf(rules, places, this.#snapshot.masterName) ?? null,
    );
    if (!access) return;

    for (const subject of subjects) {
      const home = toTenantRef(subject, namespace);
      if (home && search.tenant?.namespaces.includes(home)) continue;
      const name = subject.kind === "ServiceAccount" ? `${home ?? ""}/${subject.name}` : subject.name;
      const isDirect = places.includes("tenant");
      const reader: Reader = {
        subject: `${subject.kind} ${name}`,
        type: this.#typeOf(subject, home) ?? typeByBinding(namespace, isDirect, rules),
        binding: namespace
          ? `RoleBinding ${keyOf(refOf(binding))}`
          : `ClusterRoleBinding ${binding.metadata.name}`,
        role: `${roleRef.kind} ${roleRef.name}`,
        ...(!isDirect && { through: namespace }),
        ...access,
      };
      search.readers.push(reader);
      if (reader.type === "tenant" || reader.type === "everyone")
        search.findings.push(breachBy(reader, binding, this.#tenantIn.get(home ?? ""), search.tenant));
      else if (home) search.namespaces.add(home);
    }
  }

  /**
   * Returns the rules of the bound role: none if the role does not exist, and `undefined` if the user may not
   * read it.
   */
  #rulesOf(binding: Binding): PolicyRule[] | undefined {
    const { kind, name } = binding.roleRef;
    if (kind === "ClusterRole") return this.#clusterRoles && (this.#clusterRoles.get(name) ?? []);
    const roles = this.#snapshot.roles(namespaceOf(binding));
    return roles && (roles.find(({ metadata }) => metadata.name === name)?.rules ?? []);
  }

  #typeOf({ kind, name }: Subject, home: string | undefined): Reader["type"] | undefined {
    if (EVERYONE.includes(`${kind} ${name}`)) return "everyone";
    if (home === undefined) return /^system:(kube-|nodes?\b)/.test(name) ? "kubernetes" : undefined;
    if (this.#tenantIn.has(home)) return "tenant";
    if (SYSTEM_NAMESPACES.includes(home)) return "kubernetes";
    const isOurs = name.startsWith("cladding-") || COMPONENTS.some((each) => accountName(each) === name);
    return home === this.#snapshot.controlPlane && isOurs ? "component" : "other";
  }
}

function typeByBinding(namespace: string, isDirect: boolean, rules: PolicyRule[]): Reader["type"] {
  if (namespace) return isDirect ? "member" : "other";
  return rules.some(allowsEverything) ? "administrator" : "other";
}

/**
 * Returns the namespace of a ServiceAccount subject. A binding can name one as a ServiceAccount, a User or a
 * Group.
 */
function toTenantRef({ kind, name, namespace }: Subject, bindingNamespace: string): string | undefined {
  if (kind === "ServiceAccount") return namespace || bindingNamespace;
  return (kind === "User" ? /^system:serviceaccount:([^:]+):/ : /^system:serviceaccounts:(.+)/).exec(
    name,
  )?.[1];
}

function breachBy(
  { subject, reaches, rights, through, binding: named }: Reader,
  binding: Binding,
  owner: string | undefined,
  victim: AuditedTenant | undefined,
): Finding {
  const who = owner
    ? `${subject}, of tenant ${owner},`
    : `${subject}, which includes callers from any tenant,`;
  const what = reaches
    .map((asset) => ASSET_NAMES[asset])
    .join(", ")
    .replace(/, (?=[^,]*$)/, " and ");
  const how = `${named} lets it ${rights[0] === "everything" ? "do everything" : someOf(rights)}`;
  const where = through ? ` in ${through}, whose keys or ServiceAccounts have that access` : "";
  const kind = namespaceOf(binding) ? "RoleBinding" : "ClusterRoleBinding";
  return breach(
    "access",
    `${who} can ${what} of ${victim ? `tenant ${victim.name}` : "every tenant"}: ${how}${where}.`,
    `Take it out of the binding: ${kubectl("edit", kind, refOf(binding))}`,
  );
}

function notRead(what: string): Finding {
  return unchecked("access", `You may not list ${what}, so there may be further readers.`);
}

function finished({ readers, findings }: Search): Readers {
  return { readers, findings: [...new Map(findings.map((each) => [each.message, each])).values()] };
}
