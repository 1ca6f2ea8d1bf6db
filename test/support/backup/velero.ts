/** Runs the real Velero and an S3 server as processes on loopback. */

import { appendFileSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { SECOND } from "../../../src/base/time.ts";
import { ConfigMaps, defineKind, Deployments, Namespaces } from "../../../src/kube/kinds.ts";
import type { KubeObject } from "../../../src/kube/objects.ts";
import { ManagedProcess } from "../../../src/local/child-process.ts";
import type { TestCluster } from "../cluster.ts";
import { succeed, words, type Scratch } from "../commands.ts";
import { eventually } from "../eventually.ts";
import { MINIO_KEYS, startMinio, type Minio } from "../minio.ts";
import { NOT_BACKED_UP, type BackupTool, type RestoreSelection } from "./fake-velero.ts";

type Resource = KubeObject & { spec?: object; status?: { phase?: string } };
const [Backups, Restores, Locations] = ["Backup", "Restore", "BackupStorageLocation"].map((kind) =>
  defineKind<Resource>("velero.io/v1", kind),
);

const namespace = "velero";

export class Velero implements BackupTool {
  readonly #bin: string;
  readonly #files: Scratch;
  #cluster!: TestCluster;
  #s3?: Minio;
  #server?: ManagedProcess;
  #hasBackup = false;
  #restores = 0;

  /** `bin` is the folder that has `velero`, `velero-plugin-for-aws` and `minio`. */
  constructor(bin: string, files: Scratch) {
    this.#bin = bin;
    this.#files = files;
  }

  async attach(cluster: TestCluster): Promise<void> {
    const { kube } = (this.#cluster = cluster);
    await this.#server?.stop(SECOND);
    const { url, ports } = (this.#s3 ??= await this.#startS3());
    await succeed([join(this.#bin, "velero"), "install", "--crds-only"], {
      env: { ...cluster.env, HOME: this.#files.dir },
    });
    await kube.create(Namespaces, { metadata: { name: namespace } });
    const config = { region: "us-east-1", s3Url: url, s3ForcePathStyle: "true" };
    await kube.create(Locations!, {
      metadata: { namespace, name: "default" },
      spec: {
        provider: "aws",
        default: true,
        objectStorage: { bucket: "backups" },
        config,
        backupSyncPeriod: "1s",
      },
    });
    // Without this status, Velero skips its first sync of backups, and the next sync is a minute later.
    await kube.patch(Locations!, { namespace, name: "default" }, { status: { phase: "Available" } });
    // To restore a pod, Velero reads the name of its own image from this Deployment.
    const labels = { app: "velero" };
    const template = { metadata: { labels }, spec: { containers: [{ name: "velero", image: "velero" }] } };
    await kube.create(Deployments, {
      metadata: { namespace, name: "velero" },
      spec: { replicas: 0, selector: { matchLabels: labels }, template },
    });
    this.#server = this.#start(
      "velero",
      `server --namespace ${namespace} --plugin-dir ${join(this.#files.dir, "plugins")} --metrics-address 127.0.0.1:${await ports.allocate()} --profiler-address=`,
      {
        ...cluster.env,
        AWS_ACCESS_KEY_ID: MINIO_KEYS.accessKeyId,
        AWS_SECRET_ACCESS_KEY: MINIO_KEYS.secretAccessKey,
        AWS_EC2_METADATA_DISABLED: "true",
      },
    );

    if (this.#hasBackup) await this.#waitForPhase(Backups!, "backup", ["Completed"]);
  }

  async backup(): Promise<void> {
    const spec = { excludedNamespaces: NOT_BACKED_UP, includeClusterResources: true, snapshotVolumes: false };
    await this.#cluster.kube.create(Backups!, { metadata: { namespace, name: "backup" }, spec });
    await this.#waitForPhase(Backups!, "backup", ["Completed"]);
    this.#hasBackup = true;
  }

  async restore({
    kinds,
    namespaces,
    clusterScoped = !namespaces,
    mapping,
    modifiers,
  }: RestoreSelection): Promise<void> {
    const { kube } = this.#cluster;
    const metadata = { namespace, name: `restore-${++this.#restores}` };
    if (modifiers) await kube.create(ConfigMaps, { metadata, data: { "modifiers.yaml": modifiers } });
    const spec = {
      backupName: "backup",
      includedResources: kinds,
      includedNamespaces: namespaces,
      includeClusterResources: clusterScoped,
      namespaceMapping: mapping,
      resourceModifier: modifiers && { kind: "configmap", name: metadata.name },
    };
    await kube.create(Restores!, { metadata, spec });
    // A pod that is restored before its ServiceAccount is rejected.
    await this.#waitForPhase(
      Restores!,
      metadata.name,
      kinds?.join() === "pods" ? ["Completed", "PartiallyFailed"] : ["Completed"],
    );
  }

  async stop(): Promise<void> {
    await this.#server?.stop(SECOND);
    await this.#s3?.stop();
  }

  async #waitForPhase(kind: NonNullable<typeof Backups>, name: string, phases: string[]) {
    const status = await eventually(async () => {
      const { status } = (await this.#cluster.kube.get(kind, { namespace, name })) ?? {};
      expect(status?.phase).toMatch(/^(Completed|PartiallyFailed|Failed|FailedValidation)$/);
      return status;
    });
    expect(phases, `${kind.kind} ${name}: ${JSON.stringify(status)}`).toContain(status?.phase);
  }

  #startS3(): Promise<Minio> {
    const { dir } = this.#files;
    for (const folder of ["s3/backups", "plugins"]) mkdirSync(join(dir, folder), { recursive: true });
    symlinkSync(join(this.#bin, "velero-plugin-for-aws"), join(dir, "plugins", "velero-plugin-for-aws"));
    return startMinio(join(this.#bin, "minio"), join(dir, "s3"));
  }

  #start(program: string, line: string, env: NodeJS.ProcessEnv): ManagedProcess {
    const { dir } = this.#files;
    return new ManagedProcess({
      command: [join(this.#bin, program), ...words(line)],
      env: { PATH: process.env.PATH, HOME: dir, ...env },
      onOutput: (chunk) => appendFileSync(join(dir, `${program}.log`), chunk),
    });
  }
}
