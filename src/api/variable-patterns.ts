/** The names and paths that a Function may give its variables and files. Programs use them without loading the schemas. */

/** The names that every supported version of Kubernetes accepts. */
export const VARIABLE_NAME = /^[-._a-zA-Z][-._a-zA-Z0-9]*$/;

export const RESERVED_PREFIXES = ["FISSION_", "CLADDING_"];

/** The variables that would stop a runtime, load other code into it, or redirect its connections. */
export const RESERVED_VARIABLES = [
  ...["RESOURCE_VERSION_COUNT", "RUNTIME_HOST", "RUNTIME_PORT", "USERFUNC_DIR"],
  ...["LD_PRELOAD", "LD_AUDIT", "BASH_ENV", "NODE_OPTIONS", "PYTHONPATH", "PYTHONHOME"],
  ...["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"],
];

/** Matches a path that is absolute, has a backslash or a control character, has a `..`, or is the root itself. */
export const INVALID_MOUNT_PATH = String.raw`^/|[\\\x00-\x1f]|(^|/)[.][.](/|$)|^([.](/+|$))+$`;
