/** Uploads an archive in a way that both Fission's and Cladding's storage service accept. */

import { signed } from "../../../src/auth/sign.ts";
import { request } from "../../support/load.ts";
import { stored } from "./objects.ts";

/** Returns the archive as a Package's spec refers to it. */
export async function upload(
  { origin, controlPlane }: { origin: string; controlPlane: string },
  signer: Parameters<typeof signed>[0],
  content: Buffer,
) {
  const form = new FormData();
  form.set("uploadfile", new Blob([new Uint8Array(content)]), "code.zip");
  const encoded = new Response(form);
  const call = signed(signer, {
    method: "POST",
    target: "/v1/archive",
    headers: { "content-type": encoded.headers.get("content-type")!, "x-file-size": `${content.length}` },
    body: Buffer.from(await encoded.arrayBuffer()),
  });
  const { status, text } = await request(origin, call.target, call);
  if (status !== 200) throw new Error(`storage answered ${status}: ${text}`);
  const id = encodeURIComponent((JSON.parse(text) as { id: string }).id);
  return stored(`http://storagesvc.${controlPlane}/v1/archive?id=${id}`, content);
}
