import type { Readable } from "node:stream";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Logger } from "../../base/log.ts";
import { folderOf, isIssued, keyUnder, placeOf } from "../ids.ts";
import { StoreError, type Archive, type ArchiveKey, type ArchiveStore, type Staged } from "../store.ts";
import { hasReason, ignoreReason, S3Client, type Bucket, type S3Request } from "./client.ts";
import { Credentials, type Identity } from "./credentials.ts";
import { ServiceError } from "./exchange.ts";
import { PartBuffers, sendParts } from "./parts.ts";
import { element, elements, textIn } from "./xml.ts";

export interface S3Settings {
  bucket: Bucket;
  /** What every key begins with: nothing, or a folder with a slash at its end. */
  prefix: string;
  identity: Identity;
  /** Of a list. By default it is the server's. */
  pageSize?: number;
}

/** The only region that S3 must not be told of when a bucket is made. */
const FIRST_REGION = "us-east-1";

/**
 * Archives as objects, for any number of processes. Each is staged as a multipart upload, however small it is, because
 * nobody can read one of those until it is completed.
 */
export class S3Store implements ArchiveStore {
  /** An id is the object's key, as in Fission. */
  readonly idPrefix: string;
  readonly #s3: S3Client;
  readonly #log: Logger;
  readonly #pageSize?: string;
  readonly #buffers = new PartBuffers();

  private constructor({ bucket, prefix, identity, pageSize }: S3Settings, log: Logger) {
    this.idPrefix = prefix;
    this.#s3 = new S3Client(bucket, new Credentials(identity, log));
    this.#log = log;
    this.#pageSize = pageSize?.toString();
  }

  /** Makes the bucket if there is none. */
  static async open(settings: S3Settings, log: Logger): Promise<S3Store> {
    const store = new S3Store(settings, log);
    const { url, region } = settings.bucket;
    try {
      await store.#ensureBucket(region);
    } catch (cause) {
      const fix = "Check the endpoint, the region and the credentials in the chart's persistence.s3.";
      throw new UserError(
        `The bucket ${url} cannot be used: ${messageOf(cause).replace(/\.$/, "")}. ${fix}`,
        { cause },
      );
    }
    log.info("archives are in S3", {
      bucket: url,
      prefix: settings.prefix,
      identity: settings.identity.kind,
    });
    return store;
  }

  async stage(archive: ArchiveKey, chunks: AsyncIterable<Buffer>, size: number): Promise<Staged> {
    const key = this.#keyOf(archive);
    const { text } = await this.#s3.send({ method: "POST", key, query: { uploads: "" } });
    const uploadId = required(text, "UploadId");
    let mayExist = false;

    const discard = async () => {
      try {
        await this.#abort(key, uploadId);
        if (mayExist) await this.#s3.send({ method: "DELETE", key });
      } catch (error) {
        this.#log.warn("could not take back an upload", { key, error });
      }
    };
    const parts = await sendParts({ length: size, chunks }, this.#buffers, async (body, number) => {
      const query = { partNumber: String(number), uploadId };
      const { headers } = await this.#s3.send({ method: "PUT", key, query, body });
      return `<Part>${element("PartNumber", number)}${element("ETag", headers.etag ?? "")}</Part>`;
    }).catch(async (error: unknown) => {
      await discard();
      throw error;
    });

    const commit = async () => {
      mayExist = true;
      const body = `<CompleteMultipartUpload>${parts.join("")}</CompleteMultipartUpload>`;
      // An attempt whose answer was lost may have completed it, so the object itself has the last word.
      await this.#s3
        .send({ method: "POST", key, query: { uploadId }, body })
        .catch(ignoreReason("NoSuchUpload"));
      if ((await this.sizeOf(archive)) !== size) throw new StoreError(`S3 has not kept the whole of ${key}`);
    };
    return { commit, discard };
  }

  async sizeOf(archive: ArchiveKey): Promise<number | undefined> {
    try {
      const { headers } = await this.#s3.send({ method: "HEAD", key: this.#keyOf(archive) });
      return Number(headers["content-length"]);
    } catch (error) {
      if (error instanceof ServiceError && error.status === 404) return undefined;
      throw error;
    }
  }

  async open(archive: ArchiveKey): Promise<{ size: number; content: Readable } | undefined> {
    const answer = await this.#s3.stream({ key: this.#keyOf(archive) }).catch(ignoreReason("NoSuchKey"));
    return answer && { size: Number(answer.headers["content-length"]), content: answer.body };
  }

  async remove(archive: ArchiveKey): Promise<boolean> {
    // S3 deletes what is not there without a word.
    if ((await this.sizeOf(archive)) === undefined) return false;
    await this.#s3.send({ method: "DELETE", key: this.#keyOf(archive) });
    return true;
  }

  async list(owner?: string): Promise<Archive[]> {
    const query = { "list-type": "2", prefix: this.idPrefix + folderOf(owner), "max-keys": this.#pageSize };
    const archives = [];
    for await (const page of this.#pages(query, { "continuation-token": "NextContinuationToken" })) {
      for (const object of elements(page, "Contents")) {
        const key = keyUnder(this.idPrefix, required(object, "Key"));
        if (key) archives.push({ ...key, size: Number(required(object, "Size")) });
      }
    }
    return archives;
  }

  async dropUnfinished(before: number): Promise<void> {
    // With no prefix, which MinIO takes for a whole key.
    const markers = { "key-marker": "NextKeyMarker", "upload-id-marker": "NextUploadIdMarker" };
    for await (const page of this.#pages({ uploads: "" }, markers)) {
      for (const upload of elements(page, "Upload")) {
        const key = required(upload, "Key");
        const archive = keyUnder(this.idPrefix, key);
        if (!archive || !isIssued(archive) || !(Date.parse(required(upload, "Initiated")) < before)) continue;
        if (await this.#abort(key, required(upload, "UploadId")))
          this.#log.info("unfinished upload cleared away", { key });
      }
    }
  }

  /** `markers` gives, for each parameter that asks for the next page, the element that holds its value. */
  async *#pages(query: S3Request["query"], markers: Record<string, string>): AsyncGenerator<string> {
    for (let from = {}; ;) {
      const { text } = await this.#s3.send({ query: { ...query, ...from } });
      yield text;
      if (required(text, "IsTruncated") !== "true") return;
      from = Object.fromEntries(
        Object.entries(markers).map(([name, source]) => [name, required(text, source)]),
      );
    }
  }

  #abort(key: string, uploadId: string): Promise<true | undefined> {
    return this.#s3
      .send({ method: "DELETE", key, query: { uploadId } })
      .then(() => true, ignoreReason("NoSuchUpload"));
  }

  async #ensureBucket(region: string): Promise<void> {
    try {
      const { text } = await this.#s3.send({
        query: { "list-type": "2", "max-keys": "1", prefix: this.idPrefix },
      });
      required(text, "IsTruncated");
    } catch (error) {
      if (!hasReason(error, "NoSuchBucket")) throw error;
      const location = element("LocationConstraint", region);
      const body =
        region === FIRST_REGION ? "" : `<CreateBucketConfiguration>${location}</CreateBucketConfiguration>`;
      // Another replica may be making it too.
      await this.#s3
        .send({ method: "PUT", body })
        .catch(ignoreReason("BucketAlreadyOwnedByYou", "OperationAborted"));
    }
  }

  #keyOf(archive: ArchiveKey): string {
    return this.idPrefix + placeOf(archive);
  }
}

/** So that a page from something that is not S3 is never taken for an empty list. */
function required(xml: string, name: string): string {
  const text = textIn(xml, name);
  if (text === undefined) throw new StoreError(`the answer is not one of S3: it has no ${name}`);
  return text;
}
