/**
 * The settings of the S3 backend. They have their own file so that importing them does not load the AWS SDK.
 */

export interface S3Settings {
  bucket: {
    name: string;
    region: string;
    /** The origin of the S3 server. It is absent for AWS. */
    endpoint?: string;
    /** How long a request is retried while S3 fails or cannot be reached. */
    retryForMs?: number;
  };
  /** The prefix of every object key. It is empty, or a folder with a trailing slash. */
  prefix: string;
  keys?: { accessKeyId: string; secretAccessKey: string; sessionToken?: string };
  /** The folder for the parts of an upload that do not fit in memory. */
  scratch: string;
  /** The page size for listing objects. Default: the server's. */
  pageSize?: number;
}
