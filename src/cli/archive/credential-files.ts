/**
 * Recognizes credential and version control files, which are packed only if the user names them.
 * docs/reference/cli.md lists them.
 */

import { readFileSync } from "node:fs";
import { basename, sep } from "node:path";
import ignore from "ignore";
import { KIB } from "../../base/streams.ts";

const VERSION_CONTROL = ignore().add([".git", ".hg", ".svn", ".bzr", ".jj"]);

const CREDENTIALS = ignore().add([
  ...[".env", ".env[-_.]*", "*.env", "*.env~", ".envrc", ".dev.vars", ".dev.vars.*"],
  ...["example", "sample", "template"].flatMap((word) => [`!.env[-_.]${word}`, `!.dev.vars.${word}`]),
  // A folder such as `process.env` is code.
  "!?*.env/",
  ...[".ssh", ".aws", ".azure", ".gnupg", ".kube", "**/.docker/config.json", "**/.config/gcloud"],
  ...[".netrc", "_netrc", ".git-credentials", ".pypirc", ".pgpass", ".vault-token"],
  ...["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.p12", "*.pfx"],
  ...[".terraform", "*.tfstate", "*.tfstate.backup"],
]);

const KEY_HEADER = "-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----";
const KEY_FILE = new RegExp(`^\\s*${KEY_HEADER}`);

/** Source files and programs are packed even if they contain a secret, because the function needs them. */
const CODE_NAME =
  /\.([cm]?[jt]sx?|py[ciw]?|go|rb|php|p[lm]|lua|(ba|z)?sh|ps1|java|kts?|scala|groovy|[cf]sx?|rs|swift|dart|exs?|r|[ch](pp)?|cc|class|jar|wasm|node|so|dll)$/i;
const PROGRAM_STARTS = ["#!", "\x7fELF"];

/**
 * Files that code or a build often needs, and that only sometimes contain a secret. A `${VARIABLE}`
 * placeholder does not count as a secret.
 */
const BY_CONTENT: [name: RegExp, secret: RegExp][] = [
  [/^/, new RegExp(`^${KEY_HEADER}`, "m")],
  [/\.(pem|key)$/i, /PRIVATE KEY-----/],
  [/\.json$/i, /"private_key"\s*:\s*"-----BEGIN|"refresh_token"\s*:\s*"1\/\//],
  [/kubeconfig/i, /(^|[{,])[ \t]*"?(client-key-data|token|password)"?[ \t]*:[ \t]*["']?[^\s"']/m],
  [
    /^(\.npmrc|\.yarnrc(\.yml)?|pip\.(conf|ini))$/i,
    /(_auth|_authToken|_password|npmAuthToken|npmAuthIdent)"?[ \t]*[=: ][ \t]*["']?[^\s"'$=]|\/\/[^\s/:]+:[^\s/$][^\s/]*@/,
  ],
];

const MAX_READ_BYTES = 64 * KIB;

/** These two take a relative path. The path of a folder ends with a slash. */
export const isVersionControl = (name: string) => VERSION_CONTROL.ignores(name);
export const isCredentialName = (name: string) => CREDENTIALS.ignores(name);

/**
 * Returns whether a file's content looks like a credential. Files in `node_modules` never count: their keys
 * are already public, and the package may need them.
 */
export function holdsCredentials(file: string, size: number): boolean {
  if (size === 0 || size > MAX_READ_BYTES || file.includes(`${sep}node_modules${sep}`)) return false;
  const name = basename(file);
  // Remove the zero bytes of UTF-16 and the byte order mark, so that the patterns match in any encoding.
  const text = readFileSync(file, "latin1")
    .replaceAll("\0", "")
    .replace(/^(\xef\xbb\xbf|\xff\xfe|\xfe\xff)/, "");
  if (KEY_FILE.test(text)) return true;
  if (CODE_NAME.test(name) || PROGRAM_STARTS.some((start) => text.startsWith(start))) return false;
  return BY_CONTENT.some(([names, secret]) => names.test(name) && secret.test(text));
}
