/**
 * Finds the RBAC subjects outside a tenant that can access its Secrets, code or functions, and the bindings
 * that allow it. It does no I/O.
 */

import type { PolicyRule, RoleBinding, Subject } from "kubernetes-types/rbac/v1.js";
import { accountName, COMPONENTS, SYSTEM_NAMESPACES } from "../../api/names.ts";
import { getOrCreate } from "../../base/data.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { breach, kubectlCommand, abbreviateList, unchecked, type Finding } from "./findings.ts";
import { accessOf, allowsEverything, type Access, type RuleScope } from "./role-access.ts";
import type { AuditedTenant, ClusterSnapshot } from "./snapshot.ts";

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

export interface AccessResult {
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
interface AccessSearch extends AccessResult {
  tenant?: AuditedTenant;
  /**
   * The namespaces whose RoleBindings are checked. The search adds the namespace of each ServiceAccount that
   * it finds.
   */
  namespaces: Set<string>;
}

/** Finds the subjects that can access a tenant. Access that applies to every tenant is computed once. */
export class AccessIndex {
  /** The subjects that can access every tenant. */
  readonly shared: AccessResult;
  readonly #snapshot: ClusterSnapshot;
  readonly #tenantIn: Map<string, string>;
  readonly #clusterRoles: Map<string, PolicyRule[]> | undefined;
  /** Caches `accessOf` by rules and scopes, because a thousand tenants bind the same few ClusterRoles. */
  readonly #accessCache = new Map<PolicyRule[], Map<string, Access | null>>();
  readonly #sharedNamespaces: Set<string>;

  constructor(snapshot: ClusterSnapshot) {
    const { controlPlane, clusterRoles, clusterRoleBindings, tenants, audited: chosen } = snapshot;
    this.#snapshot = snapshot;
    this.#tenantIn = new Map(
      (tenants ?? chosen).flatMap(({ name, namespaces }) => namespaces.map((each) => [each, name] as const)),
    );
    this.#clusterRoles =
      clusterRoles && new Map(clusterRoles.map((each) => [each.metadata.name, each.rules ?? []]));

    const search: AccessSearch = { readers: [], findings: [], namespaces: new Set([controlPlane]) };
    if (!clusterRoleBindings) search.findings.push(uncheckedAccess("ClusterRoleBindings"));
    if (!tenants) {
      const message = "You may not list FissionTenants, so other tenants' accounts are shown as `other`.";
      search.findings.push(unchecked("access", message));
    }
    for (const binding of clusterRoleBindings ?? [])
      this.#checkBinding(binding, ["tenant", "controlPlane", "cluster"], search);
    for (const namespace of search.namespaces)
      this.#checkBindingsIn(namespace, namespace === controlPlane ? "controlPlane" : "accounts", search);
    this.shared = resultOf(search);
    this.#sharedNamespaces = search.namespaces;
  }

  /** Returns the subjects that can access this tenant, in addition to those in `shared`. */
  of(tenant: AuditedTenant): AccessResult {
    const search: AccessSearch = {
      tenant,
      readers: [],
      findings: [],
      namespaces: new Set(tenant.namespaces),
    };
    for (const namespace of search.namespaces) {
      if (tenant.namespaces.includes(namespace)) this.#checkBindingsIn(namespace, "tenant", search);
      else if (!this.#sharedNamespaces.has(namespace)) this.#checkBindingsIn(namespace, "accounts", search);
    }
    return resultOf(search);
  }

  #checkBindingsIn(namespace: string, scope: RuleScope, search: AccessSearch): void {
    const bindings = this.#snapshot.roleBindings(namespace);
    if (!bindings) search.findings.push(uncheckedAccess(`RoleBindings in ${namespace}`));
    for (const binding of bindings ?? []) this.#checkBinding(binding, [scope], search);
  }

  #checkBinding(binding: Binding, scopes: RuleScope[], search: AccessSearch): void {
    const { roleRef, subjects = [] } = binding;
    const namespace = namespaceOf(binding);
    const rules = this.#rulesOf(binding);
    if (!rules) {
      search.findings.push(
        uncheckedAccess(roleRef.kind === "Role" ? `Roles in ${namespace}` : "ClusterRoles"),
      );
      return;
    }
    const access = getOrCreate(
      getOrCreate(this.#accessCache, rules, () => new Map<string, Access | null>()),
      scopes.join(),
      () => accessOf(rules, scopes, this.#snapshot.masterName) ?? null,
    );
    if (!access) return;

    for (const subject of subjects) {
      const accountNamespace = serviceAccountNamespace(subject, namespace);
      if (accountNamespace && search.tenant?.namespaces.includes(accountNamespace)) continue;
      const name =
        subject.kind === "ServiceAccount" ? `${accountNamespace ?? ""}/${subject.name}` : subject.name;
      const isDirect = scopes.includes("tenant");
      const reader: Reader = {
        subject: `${subject.kind} ${name}`,
        type: this.#typeOf(subject, accountNamespace) ?? typeByBinding(namespace, isDirect, rules),
        binding: namespace
          ? `RoleBinding ${keyOf(refOf(binding))}`
          : `ClusterRoleBinding ${binding.metadata.name}`,
        role: `${roleRef.kind} ${roleRef.name}`,
        ...(!isDirect && { through: namespace }),
        ...access,
      };
      search.readers.push(reader);
      if (reader.type === "tenant" || reader.type === "everyone")
        search.findings.push(
          accessBreach(reader, binding, this.#tenantIn.get(accountNamespace ?? ""), search.tenant),
        );
      else if (accountNamespace) search.namespaces.add(accountNamespace);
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

  #typeOf({ kind, name }: Subject, accountNamespace: string | undefined): Reader["type"] | undefined {
    if (EVERYONE.includes(`${kind} ${name}`)) return "everyone";
    if (accountNamespace === undefined)
      return /^system:(kube-|nodes?\b)/.test(name) ? "kubernetes" : undefined;
    if (this.#tenantIn.has(accountNamespace)) return "tenant";
    if (SYSTEM_NAMESPACES.includes(accountNamespace)) return "kubernetes";
    const isComponent = name.startsWith("cladding-") || COMPONENTS.some((each) => accountName(each) === name);
    return accountNamespace === this.#snapshot.controlPlane && isComponent ? "component" : "other";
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
function serviceAccountNamespace(
  { kind, name, namespace }: Subject,
  bindingNamespace: string,
): string | undefined {
  if (kind === "ServiceAccount") return namespace || bindingNamespace;
  return (kind === "User" ? /^system:serviceaccount:([^:]+):/ : /^system:serviceaccounts:(.+)/).exec(
    name,
  )?.[1];
}

function accessBreach(
  { subject, reaches, rights, through, binding: bindingName }: Reader,
  binding: Binding,
  owner: string | undefined,
  target: AuditedTenant | undefined,
): Finding {
  const who = owner
    ? `${subject}, of tenant ${owner},`
    : `${subject}, which includes callers from any tenant,`;
  const what = reaches
    .map((asset) => ASSET_NAMES[asset])
    .join(", ")
    .replace(/, (?=[^,]*$)/, " and ");
  const how = `${bindingName} lets it ${rights[0] === "everything" ? "do everything" : abbreviateList(rights)}`;
  const where = through ? ` in ${through}, whose keys or ServiceAccounts have that access` : "";
  const kind = namespaceOf(binding) ? "RoleBinding" : "ClusterRoleBinding";
  return breach(
    "access",
    `${who} can ${what} of ${target ? `tenant ${target.name}` : "every tenant"}: ${how}${where}.`,
    `Remove the subject from the binding: ${kubectlCommand("edit", kind, refOf(binding))}`,
  );
}

function uncheckedAccess(what: string): Finding {
  return unchecked("access", `You may not list ${what}, so more subjects may have access than are shown.`);
}

function resultOf({ readers, findings }: AccessSearch): AccessResult {
  return { readers, findings: [...new Map(findings.map((each) => [each.message, each])).values()] };
}
