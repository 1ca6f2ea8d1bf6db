/** Wraps the AWS SDK with retries, renewal of credentials, and errors that are safe to log. */

import { S3, S3ServiceException } from "@aws-sdk/client-s3";
import { errorCodeOf, messageOf } from "../../base/errors.ts";
import { withRetry } from "../../base/http-client.ts";
import { SECOND } from "../../base/time.ts";
import { StoreError } from "../store.ts";
import type { S3Settings } from "./settings.ts";
import { transport } from "./transport.ts";

/** A failure of S3, or of a service that issues credentials for S3. */
class ServiceError extends StoreError {
  readonly isRetryable: boolean;
  /** The S3 error code, such as `NoSuchKey`. */
  readonly reason?: string;

  constructor(message: string, isRetryable: boolean, reason?: string) {
    super(message);
    this.isRetryable = isRetryable;
    this.reason = reason;
  }
}

export function hasReason(error: unknown, ...reasons: string[]): boolean {
  return error instanceof ServiceError && reasons.includes(error.reason ?? "");
}

/**
 * Returns a handler for `.catch()` that turns these reasons into `undefined`, and rethrows any other error.
 */
export function ignoreReason(...reasons: string[]): (error: unknown) => undefined {
  return (error) => {
    if (hasReason(error, ...reasons)) return undefined;
    throw error;
  };
}

/** The statuses and error codes that are retried. 507 is not among them, because it means a full disk. */
const RETRYABLE = [429, 500, 502, 503, 504, "RequestTimeout", "InternalError"];

/**
 * The error codes after which the credentials are renewed. The SDK itself renews only expired credentials.
 * `Unknown` is a rejected HEAD request, whose response has no body to give the code.
 */
const STALE_KEYS = ["InvalidToken", "InvalidTokenId", "InvalidAccessKeyId", "Unknown"];

export function sdkFor({ bucket: { endpoint, region }, keys }: S3Settings): S3 {
  // Every pod on a node can use the node's IAM role, so that role is used only if the operator sets this
  // variable to false.
  process.env.AWS_EC2_METADATA_DISABLED ||= "true";
  // The SDK's warning is about later SDK versions than the one that package.json pins.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";
  process.env.AWS_ROLE_SESSION_NAME ||= "cladding-storagesvc";
  return new S3({
    region,
    endpoint,
    forcePathStyle: endpoint !== undefined && !/\.amazonaws\.com(\.cn)?$/.test(endpoint),
    // Without static keys, the SDK looks for a web identity token, a container credentials endpoint and a
    // profile.
    credentials: keys && { ...keys },
    requestHandler: transport(),
    // The second attempt is for the errors that the SDK corrects itself: clock skew and expired credentials.
    maxAttempts: 2,
    // Many S3 servers reject the SDK's newer checksums. Each part has a Content-MD5, which also satisfies
    // Object Lock.
    requestChecksumCalculation: "WHEN_REQUIRED",
    responseChecksumValidation: "WHEN_REQUIRED",
    expectContinueHeader: false,
  });
}

/** Sends SDK requests, and retries them while S3 fails. It throws only `StoreError`. */
export class S3Client {
  readonly #sdk: S3;
  readonly #host: string;
  readonly #retryForMs: number;

  constructor(settings: S3Settings) {
    const { endpoint, retryForMs = 10 * SECOND } = settings.bucket;
    this.#sdk = sdkFor(settings);
    this.#host = endpoint ? new URL(endpoint).host : "S3";
    this.#retryForMs = retryForMs;
  }

  send<T>(request: (sdk: S3) => Promise<T>): Promise<T> {
    const sendOnce = () =>
      request(this.#sdk).catch((error: unknown) => {
        throw error instanceof StoreError ? error : serviceErrorOf(this.#host, error);
      });
    const attempt = async () => {
      const used = await this.#keyId(false);
      return sendOnce().catch(async (error: unknown) => {
        if (!hasReason(error, ...STALE_KEYS) || (await this.#keyId(true)) === used) throw error;
        return sendOnce();
      });
    };
    const isRetryable = (error: unknown) => error instanceof ServiceError && error.isRetryable;
    return withRetry(attempt, { retryForMs: this.#retryForMs, isRetryable });
  }

  /**
   * Returns the access key ID. Credentials are fetched separately from a request, so that an error from STS
   * is never taken for S3's response about an object.
   */
  async #keyId(forceRefresh: boolean): Promise<string> {
    try {
      return (await this.#sdk.config.credentials({ forceRefresh })).accessKeyId;
    } catch (error) {
      throw credentialsErrorOf(error);
    }
  }
}

type SdkError = Partial<Pick<S3ServiceException, "$metadata" | "$response">> & { Region?: string };

/**
 * Converts an SDK error. It keeps only the code and the message, because the rest of the response can contain
 * the session token.
 */
function serviceErrorOf(host: string, error: unknown): ServiceError {
  const { $metadata, $response, Region } = error as SdkError;
  const status = $metadata?.httpStatusCode;
  if (!status) {
    const isUntrusted = /ISSUER|SELF_SIGNED|LEAF_SIGNATURE/.test(errorCodeOf(error) ?? "");
    const hint = isUntrusted ? " (for a private CA, set NODE_EXTRA_CA_CERTS)" : "";
    return new ServiceError(`no answer from ${host}: ${messageOf(error)}${hint}`, !isUntrusted);
  }
  if (!(error instanceof S3ServiceException))
    return new ServiceError(
      `the response of ${host} is not from S3, or is truncated (${status})`,
      status < 300 || RETRYABLE.includes(status),
    );

  const region = [301, 400].includes(status) && ($response?.headers["x-amz-bucket-region"] ?? Region);
  const details = [error.name, error.message].filter((each) => !each.startsWith("Unknown"));
  return new ServiceError(
    [`${host} answered ${status}`, ...details].join(": ") +
      (region ? ` (the bucket's region is ${region})` : ""),
    RETRYABLE.includes(status) || RETRYABLE.includes(error.name),
    error.name === "Unknown" && status >= 404 ? undefined : error.name,
  );
}

function credentialsErrorOf(error: unknown): ServiceError {
  if (messageOf(error).includes("from any providers"))
    return new ServiceError(
      "no credentials for S3. Set persistence.s3.existingSecret, or give the ServiceAccount of storagesvc a role",
      false,
    );
  const status = (error as SdkError).$metadata?.httpStatusCode ?? 503;
  return new ServiceError(`no credentials for S3: ${messageOf(error)}`, RETRYABLE.includes(status));
}
