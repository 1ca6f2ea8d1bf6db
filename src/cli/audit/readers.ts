/** Who outside a tenant reaches its Secrets, code or functions, and through which binding. No I/O. */
import type { PolicyRule, RoleBinding, Subject } from "kubernetes-types/rbac/v1.js";
import { accountName, COMPONENTS, SYSTEM_NAMESPACES } from "../../api/names.ts";
import { getOrCreate } from "../../base/data.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { breach, kubectl, someOf, unchecked, type Finding } from "./findings.ts";
import { accessOf, allowsEverything, type Access, type Place } from "./rights.ts";
import type { AuditedTenant, Snapshot } from "./snapshot.ts";

export interface Reader extends Access {
  subject: string;
  /** `tenant` and `everyone` are breaches. A `member` is a user or a group that is bound in the tenant itself. */
  type: "tenant" | "everyone" | "member" | "administrator" | "component" | "kubernetes" | "other";
  binding: string;
  role: string;
  /** Set if the rights are in another namespace, whose keys or ServiceAccounts reach the tenant. */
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

/** One search outward from a tenant, or from all of them. */
interface Search extends Readers {
  tenant?: AuditedTenant;
  /** The namespaces whose bindings count. It grows as ServiceAccounts are found. */
  namespaces: Set<string>;
}

export class AccessIndex {
  /** Those that reach every tenant. */
  readonly shared: Readers;
  readonly #snapshot: Snapshot;
  readonly #tenantIn: Map<string, string>;
  readonly #clusterRoles: Map<string, PolicyRule[]> | undefined;
  /** A thousand tenants bind the same few ClusterRoles. */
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

  /** Those that reach this tenant besides. */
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

  /** A binding to a role that does not exist grants nothing. */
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

/** The namespace of a ServiceAccount, in any of the three ways in which a binding can name one. */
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
