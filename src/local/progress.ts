/** Reports the progress of a cluster's start to the user. */
export interface Progress {
  step(text: string): void;
  /** Reports the current step's download. `total` is 0 if the server sends no length. */
  bytes(received: number, total: number): void;
}
