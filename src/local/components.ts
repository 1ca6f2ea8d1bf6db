/**
 * Builds the manifests that install Cladding in the embedded cluster. Each component runs the production
 * program under its own ServiceAccount.
 */

import { join } from "node:path";
import type { Container, Volume } from "kubernetes-types/core/v1.js";
import { propagationBinding, roleRef, rule } from "../api/rbac-rules.ts";
import {
  accountName,
  Annotation,
  Application,
  AUTH_SECRET,
  COMPONENTS,
  KEYED_COMPONENTS,
  Label,
  Path,
  Port,
  type Component,
} from "../api/names.ts";
import { ISSUERS_VARIABLE, type IssuerSettings } from "../api/oidc-issuers.ts";
import { CAPABILITY_FLAGS } from "../api/route-auth.ts";
import { CONTROLLER_SERVICE } from "../api/protocol.ts";
import type { TenantDefaults } from "../api/tenants.ts";
import { LOGIN_DIR, LOGIN_SECRET } from "../auth/router-credentials.ts";
import { METRICS_DIR, METRICS_SECRET } from "../auth/metrics-token.ts";
import { objectBudgetPolicy } from "../install/budget-policy.ts";
import { namespaceLabelPolicy, propagationPolicies, provisionerPolicy } from "../install/policies.ts";
import { baseAccess, dynamicAccess, memberAccess } from "../install/rbac.ts";
import { routeAuthPolicies } from "../install/route-auth-policies.ts";
import { specPolicies } from "../install/spec-policies.ts";
import {
  Deployments,
  manifest,
  Namespaces,
  RoleBindings,
  Roles,
  Services,
  type Manifest,
} from "../kube/kinds.ts";
import { LOOPBACK, serviceKey, type PortMap } from "../kube/address-resolver.ts";
import { CLADDING_IMAGE } from "./node/images.ts";
import type { FixedPorts } from "./ports.ts";

export const CONTROL_PLANE = "cladding";

/** The tenant defaults of the embedded cluster. The budget is the same as the chart's default. */
export const LOCAL_DEFAULTS = {
  budget: {
    functionPods: 200,
    concurrentRequests: 2000,
    archiveBytes: "5Gi",
    objects: 25_000,
    objectBytes: "128Mi",
    queuedCalls: 100_000,
    storeBytes: "512Mi",
  },
  // Message brokers run on the user's own machine.
  allow: { brokers: ["127.0.0.0/8", "::1/128"] },
} satisfies TenantDefaults;

/** The same as the chart's default for `networkPolicy.blockedRanges`. */
export const BLOCKED_RANGES = [
  ...["169.254.0.0/16", "100.100.100.200/32", "168.63.129.16/32"],
  ...["fd00:ec2::/64", "fd20:ce::254/128", "fd00:c1::a9fe:a9fe/128"],
];

export interface LocalInstall {
  dir: string;
  ports: FixedPorts;
  propagationNamespaces: string[];
  issuers?: IssuerSettings[];
}

interface ServiceDefinition {
  component: Component;
  application?: string;
  port: number;
  targetPort: number;
  hostPort: keyof FixedPorts;
}

/**
 * Cladding's Services. There is no kube-proxy, so each Service maps to a fixed host port of its component's
 * only pod.
 */
const SERVICES: Record<string, ServiceDefinition> = {
  router: {
    component: "router",
    application: Application.router,
    port: Port.service,
    targetPort: Port.routerPublic,
    hostPort: "router",
  },
  "router-internal": {
    component: "router",
    application: Application.router,
    port: Port.routerInternal,
    targetPort: Port.routerInternal,
    hostPort: "routerInternal",
  },
  [CONTROLLER_SERVICE]: {
    component: "tenantcontroller",
    port: Port.service,
    targetPort: Port.health,
    hostPort: "controller",
  },
  executor: { component: "executor", port: Port.service, targetPort: Port.executor, hostPort: "executor" },
  mcp: { component: "triggers", port: Port.mcp, targetPort: Port.mcp, hostPort: "mcp" },
  statestore: { component: "statestore", port: Port.store, targetPort: Port.store, hostPort: "store" },
  storagesvc: {
    component: "storagesvc",
    application: Application.storage,
    port: Port.service,
    targetPort: Port.storage,
    hostPort: "storage",
  },
};

export function servicePorts(ports: FixedPorts): PortMap {
  return Object.fromEntries(
    Object.entries(SERVICES).map(([name, { port, hostPort }]) => [
      serviceKey({ namespace: CONTROL_PLANE, name }, port),
      ports[hostPort],
    ]),
  );
}

export function localNamespaces({ propagationNamespaces }: LocalInstall): Manifest[] {
  return [CONTROL_PLANE, ...propagationNamespaces].map((name) =>
    manifest(Namespaces, { metadata: { name } }),
  );
}

/**
 * Returns what the chart installs by default, except the control plane's NetworkPolicies, which nothing here
 * enforces.
 */
export function localInstall(install: LocalInstall): Manifest[] {
  return [
    ...baseAccess(CONTROL_PLANE),
    ...dynamicAccess(CONTROL_PLANE),
    ...memberAccess(),
    ...serviceReaderAccess(),
    ...specPolicies(),
    ...routeAuthPolicies(CONTROL_PLANE),
    ...propagationPolicies(),
    ...provisionerPolicy(CONTROL_PLANE),
    ...namespaceLabelPolicy(CONTROL_PLANE),
    ...objectBudgetPolicy(CONTROL_PLANE),
    ...install.propagationNamespaces.map((namespace) => propagationBinding(namespace, CONTROL_PLANE)),
    ...Object.entries(SERVICES).map(([name, definition]) => service(name, definition, install)),
    ...COMPONENTS.map((component) => deployment(component, install)),
  ];
}

/**
 * Returns a Role and RoleBinding that let every user read the Services, whose annotations contain their
 * direct URLs. Clients need those because the API server cannot proxy to a loopback address.
 */
function serviceReaderAccess(): Manifest[] {
  const metadata = { name: "cladding-direct-urls", namespace: CONTROL_PLANE };
  const subjects = [{ kind: "Group", name: "system:authenticated" }];
  return [
    manifest(Roles, { metadata, rules: [rule("", ["services"], ["get"], Object.keys(SERVICES))] }),
    manifest(RoleBindings, { metadata, roleRef: roleRef("Role", metadata.name), subjects }),
  ];
}

function service(
  name: string,
  { component, application, port, targetPort, hostPort }: ServiceDefinition,
  { ports }: LocalInstall,
) {
  const selector = { [Label.component]: component };
  return manifest(Services, {
    metadata: {
      name,
      namespace: CONTROL_PLANE,
      labels: { ...selector, ...(application && { [Label.application]: application }) },
      annotations: { [Annotation.directUrl]: `http://${LOOPBACK}:${ports[hostPort]}` },
    },
    spec: { selector, ports: [{ port, targetPort }] },
  });
}

function deployment(component: Component, install: LocalInstall): Manifest {
  const labels = { [Label.component]: component };
  const needsKeys = KEYED_COMPONENTS.includes(component);
  const volumes: (Volume & { at: string })[] = [
    { name: "metrics", at: METRICS_DIR, secret: { secretName: METRICS_SECRET } },
    ...(needsKeys ? [{ name: "keys", at: Path.keys, secret: { secretName: AUTH_SECRET } }] : []),
    ...(component === "router" || component === "triggers"
      ? [{ name: "login", at: LOGIN_DIR, secret: { secretName: LOGIN_SECRET, optional: true } }]
      : []),
    ...(component === "storagesvc"
      ? [{ name: "archives", at: Path.archives, hostPath: { path: join(install.dir, "archives") } }]
      : []),
    ...(component === "statestore"
      ? [{ name: "store", at: Path.store, hostPath: { path: join(install.dir, "store") } }]
      : []),
  ];
  const volumeMounts = volumes.map(({ name, at }) => ({ name, mountPath: at }));
  return manifest(Deployments, {
    metadata: { name: component, namespace: CONTROL_PLANE, labels },
    spec: {
      replicas: 1,
      strategy: { type: "Recreate" },
      selector: { matchLabels: labels },
      template: {
        metadata: { labels: { ...labels, [Label.name]: "cladding" } },
        spec: {
          serviceAccountName: accountName(component),
          containers: [{ ...container(component, install), volumeMounts }],
          volumes: volumes.map(({ at: _, ...volume }) => volume),
        },
      },
    },
  });
}

function container(
  component: Component,
  { ports, propagationNamespaces, issuers = [] }: LocalInstall,
): Container {
  const isRouter = component === "router";
  const settings = {
    FISSION_TENANCY_MODE: "dynamic",
    FETCHER_IMAGE: CLADDING_IMAGE,
    CLADDING_REQUIRE_NAMESPACE_LABEL: "true",
    CLADDING_NETWORK_POLICY: "true",
    CLADDING_BLOCKED_RANGES: BLOCKED_RANGES.join(","),
    CLADDING_DEFAULT_BUDGET: JSON.stringify(LOCAL_DEFAULTS.budget),
    CLADDING_DEFAULT_ALLOW: JSON.stringify(LOCAL_DEFAULTS.allow),
    CLADDING_PROPAGATION_NAMESPACES: propagationNamespaces.join(","),
    CLADDING_MCP: "true",
    // The caller of a local router is the function's author, who should see why a request failed.
    CLADDING_ROUTER_SHOW_CAUSES: "always",
    ...(isRouter && { [ISSUERS_VARIABLE]: JSON.stringify(issuers) }),
  };
  const exposed = Object.values(SERVICES).filter((definition) => definition.component === component);
  const hostPorts = new Map(exposed.map(({ targetPort, hostPort }) => [targetPort, ports[hostPort]]));
  return {
    name: component,
    image: CLADDING_IMAGE,
    command: ["clad", "serve", component].concat(CAPABILITY_FLAGS[component] ?? []),
    env: [
      { name: "POD_NAME", valueFrom: { fieldRef: { fieldPath: "metadata.name" } } },
      ...Object.entries(settings).map(([name, value]) => ({ name, value })),
    ],
    ports: [
      { name: "health", containerPort: Port.health, hostPort: hostPorts.get(Port.health) },
      ...[...hostPorts]
        .filter(([port]) => port !== Port.health)
        .map(([containerPort, hostPort]) => ({ containerPort, hostPort })),
    ],
    readinessProbe: { httpGet: { path: "/readyz", port: "health" } },
  };
}
