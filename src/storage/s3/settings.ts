export interface S3Settings {
  bucket: {
    name: string;
    region: string;
    /** An origin. Absent for AWS. */
    endpoint?: string;
    /** For how long a request is repeated while S3 fails or cannot be reached. */
    retryForMs?: number;
  };
  /** What every key begins with: nothing, or a folder with a slash at its end. */
  prefix: string;
  keys?: { accessKeyId: string; secretAccessKey: string; sessionToken?: string };
  /** A folder for the parts that find no room in memory. */
  scratch: string;
  /** Of a list. By default it is the server's. */
  pageSize?: number;
}
