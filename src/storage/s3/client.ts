import { S3, S3ServiceException } from "@aws-sdk/client-s3";
import { errorCodeOf, messageOf } from "../../base/errors.ts";
import { withRetry } from "../../base/http-client.ts";
import { SECOND } from "../../base/time.ts";
import { StoreError } from "../store.ts";
import type { S3Settings } from "./settings.ts";
import { transport } from "./transport.ts";

/** A failure of S3, or of a service that gives credentials for it. */
class ServiceError extends StoreError {
  readonly isRetryable: boolean;
  /** S3's own name for it, such as `NoSuchKey`. */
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

/** For `.catch()`: these reasons become `undefined`, and any other error stays one. */
export function ignoreReason(...reasons: string[]): (error: unknown) => undefined {
  return (error) => {
    if (hasReason(error, ...reasons)) return undefined;
    throw error;
  };
}

/** Not 507, which is a full disk. */
const RETRYABLE = [429, 500, 502, 503, 504, "RequestTimeout", "InternalError"];

/** The SDK replaces only keys that have expired. `Unknown` is a refusal of HEAD, which has no body for the reason. */
const STALE_KEYS = ["InvalidToken", "InvalidTokenId", "InvalidAccessKeyId", "Unknown"];

export function sdkFor({ bucket: { endpoint, region }, keys }: S3Settings): S3 {
  // The node's role is every pod's on that node, so it is not used unless the operator sets this to false.
  process.env.AWS_EC2_METADATA_DISABLED ||= "true";
  // The notice is about later versions than the one that package.json pins.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";
  process.env.AWS_ROLE_SESSION_NAME ||= "cladding-storagesvc";
  return new S3({
    region,
    endpoint,
    forcePathStyle: endpoint !== undefined && !/\.amazonaws\.com(\.cn)?$/.test(endpoint),
    // Without keys, the SDK looks for a web identity, a container's agent and a profile.
    credentials: keys && { ...keys },
    requestHandler: transport(),
    // The second is for what the SDK mends itself: a wrong clock, and keys that have expired.
    maxAttempts: 2,
    // Many servers refuse the SDK's newer checksums. Each part has a Content-MD5, which Object Lock takes too.
    requestChecksumCalculation: "WHEN_REQUIRED",
    responseChecksumValidation: "WHEN_REQUIRED",
    expectContinueHeader: false,
  });
}

/** Calls of the SDK that are repeated while S3 fails. What they throw is a `StoreError`. */
export class S3Client {
  readonly #sdk: S3;
  readonly #host: string;
  readonly #retryForMs: number;

  constructor(settings: S3Settings) {
    const { endpoint, retryForMs: patienceMs = 10 * SECOND } = settings.bucket;
    this.#sdk = sdkFor(settings);
    this.#host = endpoint ? new URL(endpoint).host : "S3";
    this.#retryForMs = patienceMs;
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

  /** Asked apart from a request, so that a refusal by STS is never taken for S3's word on an object. */
  async #keyId(forceRefresh: boolean): Promise<string> {
    try {
      return (await this.#sdk.config.credentials({ forceRefresh })).accessKeyId;
    } catch (error) {
      throw credentialsErrorOf(error);
    }
  }
}

type SdkError = Partial<Pick<S3ServiceException, "$metadata" | "$response">> & { Region?: string };

/** Of the answer it takes the code and the message alone, since the rest can repeat our session token. */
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
      `the answer of ${host} is not one of S3, or is cut off (${status})`,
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
