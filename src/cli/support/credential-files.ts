/** The files that are not packed unless they are named. docs/cli.md lists them. */
import { readFileSync } from "node:fs";
import { basename, sep } from "node:path";
import ignore from "ignore";
import { KIB } from "../../base/streams.ts";

const VERSION_CONTROL = ignore().add([".git", ".hg", ".svn", ".bzr", ".jj"]);

const CREDENTIALS = ignore().add([
  ...[".env", ".env.*", "*.env", ".envrc", "!.env.example", "!.env.sample", "!.env.template"],
  // A folder such as `process.env` is code.
  "!?*.env/",
  ...[".ssh", ".aws", ".azure", ".gnupg", ".kube", "**/.docker/config.json", "**/.config/gcloud"],
  ...[".netrc", "_netrc", ".git-credentials", ".pypirc", ".pgpass", ".vault-token"],
  ...["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.p12", "*.pfx"],
  ...[".terraform", "*.tfstate", "*.tfstate.backup"],
]);

/** Files that code or a build often needs, and that only sometimes hold a secret. A `${VARIABLE}` is none. */
const BY_CONTENT: [name: RegExp, secret: RegExp][] = [
  [/\.(pem|key)$/i, /PRIVATE KEY-----/],
  [/\.json$/i, /"private_key"\s*:\s*"-----BEGIN|"refresh_token"\s*:\s*"1\/\//],
  [/kubeconfig/i, /^\s*(client-key-data|token|password): \S/m],
  [
    /^(\.npmrc|\.yarnrc(\.yml)?|pip\.(conf|ini))$/i,
    /(_auth|_authToken|_password|npmAuthToken|npmAuthIdent)"?[ \t]*[=: ][ \t]*["']?[^\s"'$=]|\/\/[^\s/:]+:[^\s/$][^\s/]*@/,
  ],
];

const LARGEST_READ = 64 * KIB;

/** Each takes a relative path, with a slash at the end of a folder's. */
export const isVersionControl = (name: string) => VERSION_CONTROL.ignores(name);
export const isCredentialName = (name: string) => CREDENTIALS.ignores(name);

/** The keys in an installed package are published ones, which it may need. */
export function holdsCredentials(file: string, size: number): boolean {
  const [, secret] = BY_CONTENT.find(([name]) => name.test(basename(file))) ?? [];
  if (!secret || size === 0 || size > LARGEST_READ || file.includes(`${sep}node_modules${sep}`)) return false;
  // Without the zeros of UTF-16.
  return secret.test(readFileSync(file, "latin1").replaceAll("\0", ""));
}
