/** The types of the fake Fission. They have only the fields that it reads. */

export type Labels = Record<string, string>;
export type Ref = { name: string; namespace?: string };
export type Meta = {
  name: string;
  namespace: string;
  uid: string;
  generation: number;
  resourceVersion: string;
  creationTimestamp: string;
  deletionTimestamp?: string;
  labels?: Labels;
  annotations?: Labels;
  finalizers?: string[];
};
type Condition = { type: string; status: string; reason: string; observedGeneration?: number };
export type Resource<Spec = object, Status = object> = {
  metadata: Meta;
  spec: Spec;
  status?: Partial<Status> & { conditions?: Condition[] };
};
type Container = { name?: string; image?: string; env?: object[]; ports?: { containerPort: number }[] };
type Image = { image?: string; container?: Container; command?: string };
type Archive = { literal?: string; url?: string; checksum?: { sum?: string } };
type FunctionRef = { name: string };

export type Pod = Resource<object, { podIP: string; containerStatuses: { ready: boolean }[] }>;
export type Environment = Resource<{
  version: number;
  runtime: Image;
  builder?: Image;
  poolsize?: number;
  terminationGracePeriod?: number;
  keeparchive?: boolean;
}>;
export type Fn = Resource<{
  environment: Ref;
  package: { packageref?: Ref & { resourceversion?: string }; functionName?: string };
  InvokeStrategy: { ExecutionStrategy: { ExecutorType: string; MinScale?: number; MaxScale?: number } };
  secrets?: Ref[];
  configmaps?: Ref[];
  functionTimeout?: number;
  idletimeout?: number;
  concurrency?: number;
  requestsPerPod?: number;
  podspec?: { containers: Container[]; terminationGracePeriodSeconds?: number };
}>;
export type Package = Resource<
  { environment: Ref; source?: Archive; deployment?: Archive; buildcmd?: string },
  { buildstatus: string }
>;
export type HttpTrigger = Resource<{
  functionref: FunctionRef;
  relativeurl?: string;
  prefix?: string;
  keepPrefix?: boolean;
  host?: string;
  method?: string;
  methods?: string[];
}>;

/** The object types by plural name. Any other kind is a plain Resource. */
interface Kinds {
  pods: Pod;
  secrets: Resource & { data?: Labels };
  configmaps: Resource & { data?: Labels };
  deployments: Resource<{ replicas: number }, { availableReplicas: number }>;
  replicasets: Resource<{ replicas: number }>;
  endpointslices: Resource & { endpoints?: { addresses: string[]; conditions: { ready?: boolean } }[] };
  environments: Environment;
  functions: Fn;
  packages: Package;
  httptriggers: HttpTrigger;
  timetriggers: Resource<{ cron: string; functionref: FunctionRef; method?: string; subpath?: string }>;
  kuberneteswatchtriggers: Resource<{ functionref: FunctionRef }>;
  fissiontenants: Resource<{ namespace: string }>;
}
export type Of<Kind> = Kind extends keyof Kinds ? Kinds[Kind] : Resource;

export type Headers = import("node:http").IncomingHttpHeaders;
export type HttpRequest = { method: string; uri: string; headers: Headers; body: Buffer };
export type HandlerResponse = { status: number; headers?: Headers; body?: Buffer | string | object };
export type HttpResponse = { status: number; headers: Headers; body: Buffer };
export type SendOptions = {
  method?: string;
  headers?: Headers;
  body?: Buffer | string | object;
  key?: Buffer;
  connectMs?: number;
  timeoutMs?: number;
};
export type Handler = (request: HttpRequest, url: URL) => HandlerResponse | Promise<HandlerResponse>;
export type FetchRequest = {
  fetchType: number;
  package: Ref;
  filename: string;
  keeparchive?: boolean;
  secretList?: Ref[] | null;
  configMapList?: Ref[] | null;
};
