/** Stores archives as objects in an S3 bucket, which any number of replicas can share. */

import type { Readable } from "node:stream";
import type { BucketLocationConstraint } from "@aws-sdk/client-s3";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Logger } from "../../base/log.ts";
import { folderOf, hasGeneratedName, keyUnder, relativePathOf } from "../ids.ts";
import {
  StoreError,
  type ArchiveInfo,
  type ArchiveKey,
  type ArchiveStore,
  type StagedArchive,
} from "../store.ts";
import { hasReason, ignoreReason, S3Client } from "./client.ts";
import { PartStore, sendParts } from "./multipart.ts";
import type { S3Settings } from "./settings.ts";

/** The only region that must not be given as the location constraint when a bucket is created. */
const DEFAULT_REGION = "us-east-1";

/**
 * Every archive is staged as a multipart upload, however small it is, because such an upload cannot be read
 * until it is completed.
 */
export class S3Store implements ArchiveStore {
  /** As in Fission, an ID is the object's key. */
  readonly idPrefix: string;
  readonly #s3: S3Client;
  readonly #bucket: string;
  readonly #log: Logger;
  readonly #pageSize?: number;
  readonly #parts: PartStore;

  private constructor(settings: S3Settings, log: Logger) {
    this.idPrefix = settings.prefix;
    this.#s3 = new S3Client(settings);
    this.#bucket = settings.bucket.name;
    this.#log = log;
    this.#pageSize = settings.pageSize;
    this.#parts = new PartStore(settings.scratch);
  }

  /** Opens the store, and creates the bucket if it does not exist. */
  static async open(settings: S3Settings, log: Logger): Promise<S3Store> {
    const store = new S3Store(settings, log);
    const { name, region, endpoint } = settings.bucket;
    try {
      await store.#ensureBucket(region);
    } catch (cause) {
      const fix = "Check the endpoint, the region and the credentials in the chart's persistence.s3.";
      throw new UserError(
        `The bucket ${name} cannot be used: ${messageOf(cause).replace(/\.$/, "")}. ${fix}`,
        { cause },
      );
    }
    log.info("archives are in S3", { bucket: name, endpoint, region, prefix: settings.prefix });
    return store;
  }

  async stage(archive: ArchiveKey, chunks: AsyncIterable<Buffer>, size: number): Promise<StagedArchive> {
    const object = this.#objectOf(archive);
    const { Key: key } = object;
    const { UploadId } = await this.#s3.send((s3) => s3.createMultipartUpload(object));
    const upload = { ...object, UploadId: required(UploadId, "UploadId") };
    let mayExist = false;

    const discard = async () => {
      try {
        await this.#abort(key, upload.UploadId);
        if (mayExist) await this.#s3.send((s3) => s3.deleteObject(object));
      } catch (error) {
        this.#log.warn("could not abort an upload", { key, error });
      }
    };
    const Parts = await sendParts(chunks, size, this.#parts, async (part, PartNumber) => {
      const fields = { ...upload, PartNumber, ContentLength: part.length, ContentMD5: part.md5 };
      const { ETag } = await this.#s3.send((s3) => s3.uploadPart({ ...fields, Body: part.content() }));
      return { PartNumber, ETag };
    }).catch(async (error: unknown) => {
      await discard();
      throw error;
    });

    const commit = async () => {
      mayExist = true;
      // An attempt whose response was lost may have completed the upload, so success is decided by reading
      // the object's size.
      await this.#s3
        .send((s3) => s3.completeMultipartUpload({ ...upload, MultipartUpload: { Parts } }))
        .catch(ignoreReason("NoSuchUpload"));
      if ((await this.sizeOf(archive)) !== size) throw new StoreError(`S3 did not store all bytes of ${key}`);
    };
    return { commit, discard };
  }

  async sizeOf(archive: ArchiveKey): Promise<number | undefined> {
    const response = await this.#s3
      .send((s3) => s3.headObject(this.#objectOf(archive)))
      .catch(ignoreReason("NotFound", "NoSuchKey"));
    return response && required(response.ContentLength, "Content-Length");
  }

  async open(archive: ArchiveKey): Promise<{ size: number; content: Readable } | undefined> {
    const response = await this.#s3
      .send((s3) => s3.getObject(this.#objectOf(archive)))
      .catch(ignoreReason("NoSuchKey"));
    return response && { size: Number(response.ContentLength), content: response.Body as Readable };
  }

  async remove(archive: ArchiveKey): Promise<boolean> {
    // S3 does not report whether a deleted object existed.
    if ((await this.sizeOf(archive)) === undefined) return false;
    await this.#s3.send((s3) => s3.deleteObject(this.#objectOf(archive)));
    return true;
  }

  async list(owner?: string): Promise<ArchiveInfo[]> {
    const query = { Bucket: this.#bucket, Prefix: this.idPrefix + folderOf(owner), MaxKeys: this.#pageSize };
    const archives = [];
    for (let cursor = {}; ;) {
      const page = await this.#s3.send((s3) => s3.listObjectsV2({ ...query, ...cursor }));
      for (const { Key, Size } of page.Contents ?? []) {
        const key = keyUnder(this.idPrefix, required(Key, "Key"));
        if (key) archives.push({ ...key, size: required(Size, "Size") });
      }
      if (!required(page.IsTruncated, "IsTruncated")) return archives;
      cursor = { ContinuationToken: required(page.NextContinuationToken, "NextContinuationToken") };
    }
  }

  async abortUploadsBefore(before: number): Promise<void> {
    for (let cursor = {}; ;) {
      // No prefix is given, because MinIO treats the prefix as a whole key.
      const page = await this.#s3.send((s3) => s3.listMultipartUploads({ Bucket: this.#bucket, ...cursor }));
      for (const { Key: key = "", UploadId, Initiated } of page.Uploads ?? []) {
        const archive = keyUnder(this.idPrefix, key);
        if (!archive || !hasGeneratedName(archive) || !(Number(Initiated) < before)) continue;
        if (await this.#abort(key, required(UploadId, "UploadId")))
          this.#log.info("unfinished upload aborted", { key });
      }
      if (!required(page.IsTruncated, "IsTruncated")) return;
      cursor = {
        KeyMarker: required(page.NextKeyMarker, "NextKeyMarker"),
        UploadIdMarker: page.NextUploadIdMarker,
      };
    }
  }

  #abort(Key: string, UploadId: string): Promise<true | undefined> {
    return this.#s3
      .send((s3) => s3.abortMultipartUpload({ Bucket: this.#bucket, Key, UploadId }))
      .then(() => true, ignoreReason("NoSuchUpload"));
  }

  async #ensureBucket(region: string): Promise<void> {
    const Bucket = this.#bucket;
    try {
      const page = await this.#s3.send((s3) =>
        s3.listObjectsV2({ Bucket, MaxKeys: 1, Prefix: this.idPrefix }),
      );
      required(page.IsTruncated, "IsTruncated");
    } catch (error) {
      if (!hasReason(error, "NoSuchBucket")) throw error;
      const LocationConstraint = region as BucketLocationConstraint;
      const CreateBucketConfiguration = region === DEFAULT_REGION ? undefined : { LocationConstraint };
      // Another replica may be creating the bucket at the same time.
      await this.#s3
        .send((s3) => s3.createBucket({ Bucket, CreateBucketConfiguration }))
        .catch(ignoreReason("BucketAlreadyOwnedByYou", "OperationAborted"));
    }
  }

  #objectOf(archive: ArchiveKey): { Bucket: string; Key: string } {
    return { Bucket: this.#bucket, Key: this.idPrefix + relativePathOf(archive) };
  }
}

/**
 * Throws if a response lacks a field, so that a response from a server that is not S3 is never taken for an
 * empty list.
 */
function required<T>(value: T | undefined, name: string): T {
  if (value === undefined) throw new StoreError(`the response is not from S3: it has no ${name}`);
  return value;
}
