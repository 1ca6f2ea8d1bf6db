/** Tells a waiting person what is going on. */
export interface Progress {
  step(text: string): void;
  /** How far the present step's download has come. `total` is 0 when the server does not say. */
  bytes(received: number, total: number): void;
}
