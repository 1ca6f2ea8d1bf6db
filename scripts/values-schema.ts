/**
 * The JSON Schemas of the charts' values.
 *
 * A value that has a default in values.yaml is normally required, so that the templates need no second default. There
 * are three exceptions:
 * - Values that were added after the last release, because `helm upgrade --reuse-values` does not bring their defaults.
 * - Values that Fission's chart also has, because a takeover carries them over even if they are blank, and Helm treats a
 *   blank value as a request to remove the default. Sections are still required, since Fission's chart needs them too.
 * - Values for which null simply means empty.
 */
import { z } from "zod";
import { DNS_LABEL } from "../src/api/names.ts";
import { allow, budget, BYTES, retention } from "../src/api/schemas/tenant.ts";

// A section allows unknown values, because a takeover carries over the values of the Fission release.
const section = z.looseObject;

const namespace = z.string().max(63).regex(DNS_LABEL);
const port = z.int().min(1).max(65535);
const quantity = z.union([z.string(), z.number()]).nullish();
const bytes = z.union([z.int().min(0), z.string().regex(new RegExp(BYTES))]).optional();
const range = z
  .string()
  .regex(/^(\d{1,3}(\.\d{1,3}){3}\/([1-9]|[12]\d|3[0-2])|[\da-f]*:[\da-f:]+\/([1-9]\d?|1[01]\d|12[0-8]))$/);
const secureUrl = z.string().regex(/^(https:\/\/[^\s/]+|http:\/\/(localhost|127\.0\.0\.1)(:\d+)?)(\/\S*)?$/);
const resources = section({}).nullish();
const text = z.string().nullish();
const flag = z.boolean().nullish();
const positive = z.int().min(1).nullish();
const annotations = z.record(z.string(), z.string()).nullish();
const podPatch = section({ enabled: flag, podSpec: section({}).nullish() });
const named = z.array(section({ name: z.string().min(1) })).nullish();
const extras = {
  podLabels: annotations,
  podAnnotations: annotations,
  extraEnv: z.array(section({ name: z.string().min(1), value: z.string().optional() })).nullish(),
  extraEnvFrom: z.array(section({})).nullish(),
  extraVolumes: named,
  extraVolumeMounts: named,
};
const component = { replicas: z.int().min(0), resources, ...extras };

const values = section({
  repository: text,
  image: z.string().min(1),
  imageTag: z.union([z.string(), z.int()]),
  pythonImage: text,
  pullPolicy: z.enum(["Always", "IfNotPresent", "Never"]),
  imagePullSecrets: z.array(section({ name: z.string() })).nullish(),
  tenancy: z.strictObject({
    mode: z.enum(["static", "dynamic", "cluster"]),
    requireNamespaceLabel: z.boolean(),
    aggregateRoles: z.boolean(),
    defaults: z.strictObject({
      budget: z
        .strictObject({
          ...budget.shape,
          archiveBytes: bytes,
          objectBytes: bytes,
          storeBytes: bytes,
        })
        .nullish(),
      retention: z.strictObject(retention.shape).nullish(),
      allow: z.strictObject(allow.shape).nullish(),
      resourceQuota: section({}).nullish(),
      limitRange: section({}).nullish(),
    }),
  }),
  defaultNamespace: namespace,
  additionalFissionNamespaces: z.array(namespace),
  functionNamespace: namespace.or(z.literal("")).nullish(),
  builderNamespace: namespace.or(z.literal("")).nullish(),
  createNamespace: z.boolean(),
  crds: section({ install: z.boolean() }),
  takeover: z.strictObject({ enabled: z.boolean(), accept: z.array(z.string()).nullish() }),
  internalAuth: z.strictObject({
    enabled: z.boolean(),
    existingSecret: z.string(),
    secret: text,
    oldSecret: text,
    acceptStockCli: z.boolean(),
    acceptUnsigned: flag,
  }),
  prometheusRule: z.strictObject({ enabled: z.boolean(), labels: annotations }),
  serviceMonitor: section({
    enabled: flag,
    namespace: text,
    additionalServiceMonitorLabels: annotations,
  }),
  podMonitor: section({ enabled: flag, namespace: text, additionalPodMonitorLabels: annotations }),
  grafana: section({ namespace: text, dashboards: section({ enable: flag }) }),
  openTelemetry: section({
    otlpCollectorEndpoint: text,
    otlpInsecure: z.union([z.boolean(), z.enum(["true", "false"])]).nullish(),
    otlpHeaders: text,
    existingSecret: text,
    tracesSampler: z
      .string()
      .regex(/^((parentbased_)?(always_on|always_off|traceidratio))?$/)
      .nullish(),
    tracesSamplingRate: z
      .union([z.number().min(0).max(1), z.string().regex(/^(0?\.\d+|0|1(\.0*)?)?$/)])
      .nullish(),
  }),
  networkPolicy: section({
    enabled: z.boolean(),
    blockedRanges: z.array(range).nullish(),
    openPorts: z.array(port).nullish(),
    metricsFrom: z.array(section({})).nullish(),
  }),
  propagation: z.strictObject({ namespaces: z.array(namespace) }),
  routerServiceType: z.enum(["ClusterIP", "NodePort", "LoadBalancer"]),
  routerPort: port,
  debugEnv: z.boolean(),
  // Unknown values are rejected here, because a misspelt `enabled` would leave every route open.
  authentication: z.strictObject({
    enabled: flag,
    authUriPath: z
      .string()
      .regex(/^(\/[\w.~/-]+)?$/)
      .nullish(),
    authUsername: text,
    jwtSigningKey: text,
    jwtExpiryTime: positive,
    jwtIssuer: text,
    existingSecret: text,
  }),
  forwarder: z.strictObject({ enabled: flag }).nullish(),
  gatewayAPI: section({ enabled: flag }),
  router: section({
    ...component,
    deployAsDaemonSet: z.boolean(),
    autoscaling: section({
      enabled: z.boolean(),
      minReplicas: z.int().min(1),
      maxReplicas: z.int().min(1),
      targetCPUUtilizationPercentage: z.int().min(1),
    }),
    svcAnnotations: annotations,
    internalPort: port,
    lingerSeconds: z.int().min(0),
    drainSeconds: z.int().min(0),
    maxConnections: z.int().min(100),
    maxRoutesPerTenant: z.int().min(1),
    useEncodedPath: flag,
    displayAccessLog: flag,
    structuredErrors: z.boolean(),
    oidc: z
      .strictObject({
        issuers: z
          .array(
            z.strictObject({
              issuer: secureUrl,
              jwksUri: secureUrl.optional(),
              ca: z
                .string()
                .regex(/-----BEGIN CERTIFICATE-----/)
                .optional(),
            }),
          )
          .nullish(),
      })
      .nullish(),
    expose: z.strictObject({
      allowedAnnotations: z.array(z.string()).nullish(),
      tlsSecrets: z.record(z.string(), z.array(namespace.or(z.literal("*")))).nullish(),
      requireOwnership: z.boolean(),
    }),
  }),
  executor: section({
    ...component,
    provisionedConcurrency: section({
      enabled: flag,
      maxPerFunction: positive,
      maxPerTenant: positive,
      maxInflightPerFunction: positive,
    }).nullish(),
  }),
  buildermgr: section({
    ...component,
    timeoutSeconds: z.int().min(1),
    rebuildAfterSeconds: z.int().min(1),
  }),
  tenantController: section({ ...component, seedExistingNamespaces: z.boolean() }),
  triggers: section(component),
  mqt_keda: section({
    enabled: flag,
    connector_images: z.record(z.string(), section({ image: text, tag: quantity }).nullish()).nullish(),
  }),
  mcp: section({
    enabled: flag,
    port: port.nullish(),
    allowInsecure: flag,
    replicas: z.int().min(0).nullish(),
  }),
  kafka: section({
    enabled: flag,
    brokers: text,
    tenantTopicsOnly: z.boolean(),
    authentication: section({
      tls: section({ enabled: flag, existingSecret: text, insecureSkipVerify: flag }).nullish(),
    }).nullish(),
  }),
  propagator: section(component),
  statestore: z
    .strictObject({
      ...extras,
      enabled: flag,
      mode: z.enum(["", "embedded", "external"]).nullish(),
      replicas: z.int().min(0).nullish(),
      resources,
      embedded: z
        .strictObject({
          storageSize: quantity,
          storageClassName: text,
          existingClaim: text,
          snapshotIntervalSeconds: positive,
        })
        .nullish(),
      external: z.strictObject({ existingSecret: text, dsn: text }).nullish(),
    })
    .nullish(),
  storagesvc: section({
    ...extras,
    resources,
    replicas: z.int().min(1),
    serviceAccountAnnotations: annotations,
    archivePruner: section({ enabled: flag, interval: positive, quarantineHours: z.int().min(1) }),
  }),
  persistence: section({
    storageType: z.enum(["local", "s3"]).nullish(),
    s3: section({
      endPoint: text,
      bucketName: text,
      subDir: text,
      region: text,
      existingSecret: text,
      accessKeyId: text,
      secretAccessKey: text,
    }).nullish(),
    enabled: z.boolean(),
    existingClaim: text,
    storageClass: text,
    accessMode: z.enum(["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"]),
    size: z.string(),
  }),
  environmentIdleTimeout: section({
    builtInSeconds: z.int().min(0).nullish(),
    imageSeconds: z.int().min(0).nullish(),
  }).nullish(),
  runtimePodSpec: podPatch,
  builderPodSpec: podPatch,
  fetcher: section({
    allowInsecureRegistries: text,
    resource: section({
      cpu: section({ requests: quantity, limits: quantity }),
      mem: section({ requests: quantity, limits: quantity }),
    }),
  }),
  podSecurityContext: section({}).nullish(),
  nodeSelector: z.record(z.string(), z.string()),
  tolerations: z.array(section({})),
  priorityClassName: text,
  ...extras,
  hooks: z.strictObject(extras).nullish(),
});

export const valuesSchema = {
  ...z.toJSONSchema(values, { target: "draft-7" }),
  // Explains the failure of a takeover with --reuse-values. Helm validates the schema before it renders a template that
  // could print a message, and it quotes only the name of a missing value. So the message is given as that name.
  if: { not: { required: ["propagator"] } },
  then: {
    required: ["--reuse-values replaces this chart's defaults with Fission's: use --reset-then-reuse-values"],
  },
};

const standalone = values
  .pick({
    repository: true,
    image: true,
    imageTag: true,
    pullPolicy: true,
    imagePullSecrets: true,
    crds: true,
    propagator: true,
    podSecurityContext: true,
    nodeSelector: true,
    tolerations: true,
    priorityClassName: true,
  })
  .extend({
    ...extras,
    propagation: z.strictObject({ namespaces: z.array(namespace) }),
    aggregateRoles: z.boolean(),
  });

export const standaloneSchema = z.toJSONSchema(standalone, { target: "draft-7" });
